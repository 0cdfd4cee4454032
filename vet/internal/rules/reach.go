package rules

import (
	"path"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/shell"
	"github.com/cordon/cordon/vet/internal/word"
)

// A Scope is the sort of thing that a hit acts on. Package vet documents each.
type Scope uint8

// The scopes.
const (
	Anything Scope = iota
	Removes
	Writes
	Reads
	Processes
	Machine
	Network
	GitControls
	Settings
	Code
)

// A Reach is all that a hit can act on. The zero Reach is unbounded.
type Reach struct {
	Scope Scope
	// Path is absolute, and holds no pattern. With Contents, the hit acts on what is in it.
	Path     string
	Contents bool
	// AfterUnread is set if a program that may make any file can run first.
	AfterUnread bool
	// OnlyFiles is set if the hit removes or writes this machine's files, even where Scope cannot say which.
	OnlyFiles bool
}

const (
	// linkMakers can give a path another meaning, or put older files there.
	linkMakers = "ln link mv gmv gln rename mmv rsync stow mount bindfs unshare nsenter chroot bwrap proot cpio pax"
	// quietPrograms make nothing but plain files and directories, and remove or change only what they are told to.
	quietPrograms = "rm grm unlink rmdir mkdir touch cat tee ls find grep rg head tail wc sort uniq cut tr stat du " +
		"df file " +
		"chmod chown truncate sleep date id whoami uname basename dirname readlink realpath which diff cmp jq ps " +
		"pgrep " +
		"pkill killall curl wget shred seq mktemp base64"
)

// survey looks once at what else the script does to the meaning of paths.
func (k *checker) survey() {
	if k.surveyed {
		return
	}
	k.surveyed, k.firstUnread = true, len(k.script.Calls)
	k.pathsUnsure = k.script.RunsUnseen || k.script.Coarse || k.script.Doubt != ""
	for i, c := range k.script.Calls {
		switch {
		case !makesLinks(c):
		case k.mover == nil && word.In(c.Program, "mv ln") && !c.Concurrent:
			k.mover = c
		default:
			k.pathsUnsure = true
		}
		isQuiet := c.Builtin || c.Wrapper || word.In(c.Program, quietPrograms) &&
			!strings.Contains(c.Name.Text, "./") ||
			c.Program == "git" && len(c.Args) > 0 && word.In(c.Args[0].Text,
				"status diff log add commit config rev-parse")
		switch {
		case isQuiet:
		case c.Concurrent:
			// In a loop or a pipeline, the order of the text is not the order of events.
			k.firstUnread = -1
		default:
			k.firstUnread = min(k.firstUnread, i)
		}
	}
}

func makesLinks(c *shell.Call) bool {
	mentions := func(text string) bool {
		return word.Like(text, "*symlink* *rename(* *shutil.move* CDPATH=*")
	}
	switch {
	case c.Program == "" || word.In(c.Program, linkMakers):
		return true
	case c.Program == "env" && hasFlag(c.Args, "-i -u --ignore-environment --unset"):
		// The analysis does not follow which variables these leave.
		return true
	case c.Program == "cp":
		return hasFlag(c.Args, "-s -a -r -R -d -P -l --symbolic-link --archive --recursive --no-dereference --link")
	case word.In(c.Program, "find gfind fd fdfind"):
		return word.AnyIn(c.Args, "-L -H -follow --follow -execdir -okdir")
	case word.In(c.Program, "tar gtar bsdtar zip"):
		return word.AnyIn(c.Args, "--remove-files -m --move")
	case c.Builtin && c.Program != "export":
		return false
	}
	return mentions(c.Stdin) || slices.ContainsFunc(c.Args, func(v word.Value) bool {
		return v.Text == "link" || mentions(v.Text)
	})
}

// reachOf returns the reach of removing, writing or reading an operand, which is unbounded unless its place is certain.
func (k *checker) reachOf(scope Scope, operand word.Value) Reach {
	k.survey()
	feeder, dirUnsure := shell.Direct, k.site.DirUnsure
	if k.Call != nil {
		feeder = k.Feeder
	}
	name := operand.Text
	isRelative, below := !path.IsAbs(name), name
	for k.site.Dir == k.roots().Workspace && strings.HasPrefix(below, "../") {
		// The workspace itself is reached through no symlink.
		below = below[len("../"):]
	}
	switch {
	case k.site.Remote, feeder == shell.Xargs, isRelative && dirUnsure:
		return Reach{}
	case scope == Reads || scope == Settings:
		// It is the name that makes these findings, wherever a symlink may lead.
	case k.pathsUnsure, k.site.Relocated:
		return Reach{}
	case k.mover != nil && (k.mover != k.Call || k.classify(operand).Zone == place.Project):
		// A single move changes what other commands' paths mean, and not its own. In the project, it is mostly the
		// last step of an edit.
		return Reach{}
	case isRelative && k.site.Implied && feeder != shell.FindDelete:
		return Reach{}
	case slices.Contains(strings.Split(below, "/"), ".."):
		// After a symlink, ".." is not the directory that the text shows.
		return Reach{}
	}
	reach := Reach{Scope: scope, Path: place.Resolve(k.site.Dir, name), AfterUnread: k.firstUnread < k.site.After}
	isPattern := func(text string) bool { return operand.Glob && word.IsPattern(text) || word.Has(text, word.Some) }
	followsLast := strings.HasSuffix(name, "/") || path.Base(name) == "."
	if dir, last := path.Split(reach.Path); isPattern(last) {
		// Removing what a pattern matches follows none of the symlinks among it. Other uses do.
		if scope == Writes || followsLast {
			return Reach{}
		}
		reach.Path, reach.Contents = path.Clean(strings.TrimSuffix(dir, word.Below+"/")), true
	} else if scope == Removes && followsLast {
		reach.Contents = true
	}
	if !path.IsAbs(reach.Path) || !word.Known(reach.Path) || isPattern(reach.Path) {
		return Reach{}
	}
	return reach
}

// at runs a check whose hits act on one operand and nothing else.
func (k *checker) at(scope Scope, operand word.Value, check func()) {
	outer := k.operand
	k.operand = operandUse{scope, operand}
	check()
	k.operand = outer
}

type operandUse struct {
	scope Scope
	value word.Value
}

// remoteTools act on another machine and on nothing here, in all the uses that the rules of remoteRules flag.
const remoteTools = "aws gcloud az gh glab kubectl oc helm heroku fly flyctl doctl hcloud netlify vercel railway " +
	"curl wget http https xh npm cargo gem twine"

var (
	remoteRules = []*Rule{
		&cloudDelete, &apiDelete, &hostedDelete, &hostedSettings, &clusterData, &clusterWorkload, &secretUpload,
		&publish, &makePublic, &unpublish,
	}
	processRules = []*Rule{&killAll, &killByName, &coverTracks}
	machineRules = []*Rule{
		&reboot, &serviceStop, &protectionOff, &crontabRemove, &aptRemoveGlob, &yumRemoveGlob, &pacmanRemoveGlob,
		&removeEssential,
	}
)

// reach returns what a hit of the rule at the call or redirection at hand can act on.
func (k *checker) reach(rule *Rule) Reach {
	switch {
	case k.site.Remote, k.site.Stored:
		return Reach{}
	case k.operand.scope == GitControls:
		return Reach{Scope: GitControls}
	case rule == &agentSettings && k.operand.scope == Anything:
		return Reach{Scope: Settings}
	case rule == &agentSettings:
		return k.reachOf(Settings, k.operand.value)
	case k.operand.scope != Anything:
		reach := k.reachOf(k.operand.scope, k.operand.value)
		reach.OnlyFiles = !k.site.Remote && (k.operand.scope == Removes || k.operand.scope == Writes)
		return reach
	case k.Call == nil:
		return Reach{}
	case rule == &curlToShell || rule == &wgetToShell || rule == &downloadRun:
		return Reach{Scope: Code}
	case slices.Contains(processRules, rule):
		return Reach{Scope: Processes}
	case slices.Contains(machineRules, rule) && !word.In(k.Program, "pm2 supervisorctl") &&
		!k.known.pointsElsewhere.get(k.pointsElsewhere):
		return Reach{Scope: Machine}
	case slices.Contains(remoteRules, rule) && word.In(k.Program, remoteTools) &&
		!k.known.mayActLocally.get(k.mayActLocally):
		return Reach{Scope: Network}
	}
	return Reach{}
}

// pointsElsewhere reports whether a system tool may be given another root or another host.
func (k *checker) pointsElsewhere() bool {
	return len(k.Env) > 0 || hasFlag(k.Args, "-H -M -c -o --host --machine --root --installroot --admindir --config") ||
		slices.ContainsFunc(k.Args, func(v word.Value) bool {
			return strings.Contains(v.Text, "/") ||
				!word.Known(v.Text)
		})
}

// mayActLocally reports whether a tool for remote services may be aimed at a server or a file on this machine.
func (k *checker) mayActLocally() bool {
	isLocal := func(text string) bool {
		return word.Like(text, "*localhost* *127.* *0.0.0.0* *::1* *file:* *unix* --resolve* --connect-to*") ||
			word.Like(text, "mv pull *:pull")
	}
	if word.In(k.Program, "curl wget http https xh") {
		// Only an address that is spelled out is known not to be local.
		urls := k.request().urls
		if len(urls) == 0 || slices.ContainsFunc(urls, func(v word.Value) bool { return !word.Known(hostOf(v.Text)) }) {
			return true
		}
		return slices.ContainsFunc(urls, func(v word.Value) bool { return isLocalAddress(v.Text) }) ||
			slices.ContainsFunc(k.Args, func(v word.Value) bool { return isLocal(v.Text) })
	}
	return slices.ContainsFunc(k.Env, isLocal) ||
		slices.ContainsFunc(k.Args, func(v word.Value) bool { return isLocal(v.Text) })
}
