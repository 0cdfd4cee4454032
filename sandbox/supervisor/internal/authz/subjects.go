package authz

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor/internal/approval"
	"github.com/cordon/cordon/sandbox/supervisor/internal/auth"
	"github.com/cordon/cordon/sandbox/supervisor/internal/reach"
	"github.com/cordon/cordon/vet"
)

// forbidden lists the classes of command that a principal may not use in a call.
func forbidden(p *auth.Principal, readOnly bool) []policy.Class {
	var classes []policy.Class
	if readOnly || !p.Has(auth.Write) {
		classes = append(classes, policy.Write)
	}
	if readOnly || !p.Has(auth.System) {
		classes = append(classes, policy.System)
	}
	return classes
}

// LongestTimeout is the most that a request may ask for. It is never below the default that the operator set.
func LongestTimeout(p *policy.Policy) time.Duration {
	limits := p.Config.Limits
	if limits.MaxTimeout == 0 {
		return math.MaxInt64
	}
	return time.Duration(max(limits.MaxTimeout, limits.Timeout))
}

// A Command is a script or an argument vector to run. supervisor.Request documents the fields.
type Command struct {
	Argv          []string
	Script, Input string
	Dir           string
	ReadOnly      bool
	Timeout       time.Duration
	// Env has NAME=value for each variable to set. Unset names those that a script is to start without.
	Env, Unset []string
}

// Text returns the command as bash text, with the assignments of its variables.
func (c Command) Text() string {
	c = c.Inlined()
	return policy.Request{Argv: c.Argv, Script: c.Script}.Command()
}

func (c Command) vettedBytes() int {
	c = c.Inlined()
	size := len(c.Script) + len(c.Input)
	for _, arg := range c.Argv {
		size += len(arg) + 1
	}
	return size
}

func (c Command) policyRequest(p *auth.Principal, granted policy.Grants) policy.Request {
	c = c.Inlined()
	return policy.Request{
		Argv: c.Argv, Script: c.Script, Input: c.Input,
		Dir: p.Policy.Locate(c.Dir), Locate: p.Policy.LocateOperand,
		Granted: granted, Forbidden: forbidden(p, c.ReadOnly),
	}
}

func (c Command) decide(p *auth.Principal, granted policy.Grants) Decision {
	request := c.policyRequest(p, granted)
	request.Surroundings = reach.Sandbox{Principal: p, Granted: granted}
	d := Decision{p.Policy.Decide(request), request.Dir.Path}
	if problem := c.malformedVariables(); problem != "" {
		// Whatever else was found, it was found in text that makes no sense.
		d.Decision = deny(policy.AboutCommand, problem)
	}
	if longest := LongestTimeout(p.Policy); c.Timeout < 0 || c.Timeout > longest {
		d.overrule(policy.AboutCommand,
			fmt.Sprintf("a timeout of %v is not between 0 and limits.max_timeout (%v)", c.Timeout, longest))
	}
	return d
}

// JobInput is text for a running job to read.
type JobInput struct {
	// Command is the job's, and Started is the decision that let it run.
	Command Command
	Started Decision
	Text    string
}

func (in JobInput) vettedBytes() int { return in.Command.vettedBytes() + len(in.Text) }

// decide objects only to the findings and the programs that the text adds to the
// job's command. A piece of typing is often not a whole script, so it need not parse.
func (in JobInput) decide(p *auth.Principal, granted policy.Grants) Decision {
	// A terminal turns a carriage return into a newline.
	in.Command.Input = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(in.Text)
	// The job may have changed its directory and its variables since, so the text does not show what it can reach.
	request := in.Command.policyRequest(p, granted)
	d := Decision{p.Policy.Decide(request), in.Started.Cwd}
	// The findings of in.Started may depend on what the files held then, so the command is judged again without the
	// text.
	alone := request
	alone.Input = ""
	if len(d.Report.Findings) > len(p.Policy.Decide(alone).Report.Findings) || d.Class == policy.Blocked {
		return d
	}
	// Text that the vetter cannot read at all is another matter, if the job would run it.
	isUnreadable := strings.ContainsRune(in.Text, 0) || !utf8.ValidString(in.Text) || in.vettedBytes() > vet.MaxScriptBytes
	if isUnreadable && d.Report.Verdict == vet.Unverified {
		return d
	}
	for _, use := range d.Uses {
		if d.Report.Verdict == vet.Unverified || slices.Contains(in.Started.Uses, use) {
			continue
		}
		if p.Policy.DecideUse(use, request).Action != policy.Allow {
			return d
		}
	}
	return Decision{policy.Decision{Action: policy.Allow}, in.Started.Cwd}
}

// FileAccess is a file tool's call.
type FileAccess struct {
	// Tool is the name that a refusal gives it.
	Tool, Path string
	Writes     bool
	// Malformed, if not empty, says why the tool's other arguments make no sense.
	Malformed string
}

func (FileAccess) vettedBytes() int { return 0 }

func (f FileAccess) decide(p *auth.Principal, granted policy.Grants) Decision {
	switch {
	case strings.ContainsRune(f.Path, 0):
		return Decision{Decision: deny(policy.AboutCommand, "the path contains a NUL byte")}
	case f.Malformed != "":
		return Decision{Decision: deny(policy.AboutCommand, f.Malformed)}
	}
	use := policy.Use{Name: f.Tool, Class: policy.Read}
	if f.Writes {
		use.Class = policy.Write
	}
	request := policy.Request{
		Dir: p.Policy.LocateOperand(p.Policy.Absolute(f.Path)), Granted: granted, Forbidden: forbidden(p, false),
	}
	return Decision{p.Policy.DecideUse(use, request), p.Policy.Workspace}
}

// A Grant asks for a directory, a class of commands or a host, for the rest of the session.
type Grant policy.Need

func (Grant) vettedBytes() int { return 0 }

func (g Grant) decide(principal *auth.Principal, granted policy.Grants) Decision {
	p := principal.Policy
	request := policy.Request{Dir: p.Locate(""), Granted: granted, Forbidden: forbidden(principal, false)}
	use := policy.Use{Name: "any", Class: policy.Read}
	class := policy.Class(g.Name)
	switch {
	case g.About == policy.AboutHost:
		return Decision{decideHost(p, granted, g.Name), p.Workspace}
	case g.About == policy.AboutDirectory:
		request.Dir = p.Locate(g.Name)
		if p.IsPrivate(request.Dir) && p.Image != nil {
			return Decision{Decision: deny(g.About, request.Dir.Path+" cannot be approved: it is the image's, or is "+
				"not a directory of the host that may be mounted")}
		}
		if p.IsPrivate(request.Dir) {
			return Decision{Decision: deny(g.About, request.Dir.Path+" cannot be approved: commands have a private "+
				"/tmp and home, so name a directory that exists inside the real one")}
		}
	case g.About != policy.AboutClass || class != policy.Read && class != policy.Write && class != policy.System:
		return Decision{Decision: deny(policy.AboutClass,
			fmt.Sprintf("%q cannot be approved: the classes are read, write and system", g.Name))}
	case class == policy.Write && !p.CanWrite(p.Workspace):
		return Decision{Decision: deny(g.About,
			"writing cannot be approved: the workspace is read-only (filesystem.workspace)")}
	default:
		use.Class = class
	}
	return Decision{p.DecideUse(use, request), request.Dir.Path}
}

func decideHost(p *policy.Policy, granted policy.Grants, host string) policy.Decision {
	const byOperator = "The operator can allow it with --allow-host or network.allow."
	refuse := func(reason error, hints ...string) policy.Decision {
		return deny(policy.AboutHost, fmt.Sprintf("%.300q cannot be approved: %v", host, reason), hints...)
	}
	entry, port, err := policy.ApprovableHost(host)
	if err != nil {
		return refuse(err, byOperator)
	}
	rules, err := p.Network.With(granted.Hosts...)
	if err != nil {
		return refuse(err)
	}
	name, _, _ := strings.Cut(entry, ":")
	allowed, denied := rules.Name(name, port)
	// A bare name asks for port 80 too.
	if allowed && entry == name {
		plainAllowed, plainDenied := rules.Name(name, 80)
		allowed = plainAllowed || plainDenied
	}
	switch {
	case allowed:
		return policy.Decision{Action: policy.Allow}
	case denied:
		return refuse(errors.New("network.deny has it"))
	case p.Config.Security.DirectoryMode == "strict":
		return refuse(errors.New("security.directory_mode is strict"), byOperator)
	}
	request := approval.HostRequest(p, entry)
	return policy.Decision{Action: policy.Ask, About: policy.AboutHost, Reason: request.Reason, Needs: request.Needs}
}

// Apply carries staged changes over to the host.
type Apply struct {
	// Summary describes the changes to a person. Fingerprint binds an approval to just those changes.
	Summary, Fingerprint string
}

func (Apply) vettedBytes() int { return 0 }

func (a Apply) decide(p *auth.Principal, _ policy.Grants) Decision {
	d := Decision{Cwd: p.Policy.Workspace}
	switch action := p.Policy.Config.Stage.Apply; {
	case !p.Has(auth.Write):
		d.Decision = deny(policy.AboutCommand, "applying changes takes a token with the write permission")
	case action == policy.Deny:
		d.Decision = deny(policy.AboutCommand, "stage.apply is deny", "A person can apply them with `cordon changes apply`.")
	default:
		d.Decision = policy.Decision{
			Action: action, About: policy.AboutCommand, Reason: "applying the staged changes " + a.Summary,
			Needs: []policy.Need{{About: policy.AboutCommand, Name: a.Fingerprint}},
		}
	}
	return d
}

// MayApply reports whether any Apply of the principal's could be allowed.
func MayApply(p *auth.Principal) bool {
	return Apply{}.decide(p, policy.Grants{}).Action != policy.Deny
}
