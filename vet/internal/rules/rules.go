// Package rules holds the rule catalogue, and the checks that apply it to an analysis.
//
// Each family has a file with its rules and checks; the large DESTRUCTIVE family has one
// for each kind of thing destroyed. Tools that need only their subcommand and a flag or
// two to be judged are rows of a phrase table.
package rules

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/shell"
	"github.com/cordon/cordon/vet/internal/word"
)

// Rule is one entry of the catalogue.
type Rule struct {
	ID             string
	Severity       string
	Kind           string
	Description    string
	Recommendation string
	// Matches must trigger the rule; the first is the published example.
	Matches []string
	// NonMatches are similar commands that must not trigger the rule.
	NonMatches []string
}

const (
	low      = "low"
	medium   = "medium"
	high     = "high"
	critical = "critical"
)

// Catalogue lists every rule. The first 30 are those of bash-vet-mcp, in its order.
var Catalogue = []*Rule{
	&rmRoot, &rmVariable, &rmNoPreserve, &ddToDevice, &mkfs, &wipefs, &shred, &redirectToDevice, &rmCurrentDir, &findExecRm,
	&aptRemoveGlob, &yumRemoveGlob, &pacmanRemoveGlob, &brewForce,
	&chmodOpen, &chownRoot, &sudoGlobRemove,
	&reboot,
	&curlToShell, &wgetToShell, &decodedToShell,
	&dropDatabase, &dropTable, &truncateTable,
	&pushForce, &resetHard, &gitClean, &filterBranch,
	&forkBomb, &yesToInstall,

	&rmSystem, &rmHome, &rmOutside, &rmWork, &rmDirectory, &findDelete, &moveAway, &mirrorDelete,
	&overwriteSystem, &overwriteUserFile, &changeSettings, &diskLayout, &crontabRemove,
	&containerData, &containerBulk, &clusterData, &clusterWorkload, &infraDestroy, &infraUnreviewed,
	&cloudDelete, &apiDelete, &backupDelete,
	&removeEssential, &unpublish,
	&systemPermissions, &projectPermissions, &setuid, &accounts, &protectionOff, &hostAccess,
	&serviceStop, &killAll, &killByName,
	&downloadRun, &secretUpload, &reverseShell,
	&deleteAllRows, &flushStore, &ormReset,
	&discardChanges, &restoreFile, &stashDrop, &branchDelete, &pushDelete, &pruneHistory, &removeRepository, &hostedDelete,
	&unresolvedProgram, &persistence, &secretRead, &coverTracks,

	&rmOnlyCopy, &renameCollision, &replaceSystem, &containerState, &deviceState, &teardown, &removeOwn,
	&apiDeleteMinor, &hostedSettings, &publish, &checkedDownload, &makePublic, &keyRead, &agentSettings,
	&pushBuild, &scratchReset,
}

// Hit is a rule's match at a place in the script.
type Hit struct {
	Rule *Rule
	Span word.Span
	// Instead is the rule that flags the same act on other targets, if there is one. Its settings hold for this hit.
	Instead *Rule
	Reach   Reach
}

// Check applies every rule to a script. contents tells what is at a path, and may be nil.
func Check(script *shell.Script, contents func(path string) Contents) []Hit {
	return check(script, contents).hits
}

// QueriesUnreadable reports whether a database client in the script would take word.Unreadable as a query.
func QueriesUnreadable(script *shell.Script) bool { return check(script, nil).queriesUnreadable }

func check(script *shell.Script, contents func(path string) Contents) *checker {
	k := &checker{script: script, contents: contents}
	for _, call := range script.Calls {
		if script.Runs(call.Site) {
			k.Call, k.site, k.known = call, call.Site, callFacts{}
			k.checkCall()
		}
	}
	k.Call = nil
	for _, redirect := range script.Redirects {
		if script.Runs(redirect.Site) {
			k.site = redirect.Site
			k.checkRedirect(redirect)
		}
	}
	for _, span := range script.ForkBombs {
		k.hitAt(&forkBomb, span)
	}
	for _, span := range script.ReverseShells {
		k.hitAt(&reverseShell, span)
	}
	return k
}

// checker is the state of Check: the call or redirection at hand, and the hits so far.
type checker struct {
	*shell.Call
	site   shell.Site
	script *shell.Script
	hits   []Hit
	// queriesUnreadable is set by noteQuery.
	queriesUnreadable bool

	known callFacts
	// operand is set while a check runs in at.
	operand operandUse
	// survey sets these. firstUnread is the index of the first call that may make any file.
	surveyed, pathsUnsure bool
	firstUnread           int
	mover                 *shell.Call // the script's first mv or ln

	contents func(path string) Contents
	looked   map[string]Contents
}

// callFacts holds what takes a pass over all of a call's arguments, and may be asked for each of them.
type callFacts struct{ namesLive, namesTest, mayActLocally, pointsElsewhere, isSpareRedis fact }

type fact struct{ isKnown, holds bool }

func (f *fact) get(find func() bool) bool {
	if !f.isKnown {
		*f = fact{true, find()}
	}
	return f.holds
}

// hit reports a rule at the call or redirection at hand. A nil rule reports nothing.
func (k *checker) hit(rule *Rule) { k.hitAt(rule, k.site.Span) }

// hitPipeline reports a rule at the call and the commands that feed it.
func (k *checker) hitPipeline(rule *Rule) {
	k.hitAt(rule, word.Span{Start: k.PipeStart, End: k.Span.End})
}

// recentHits is how far back hitAt looks, so that a long list of operands gives one hit.
const recentHits = 4

func (k *checker) hitAt(rule *Rule, span word.Span) { k.hitInstead(rule, nil, span) }

// hitInstead reports a rule in place of another, which flags the same act on other targets.
func (k *checker) hitInstead(rule, instead *Rule, span word.Span) {
	if rule == nil {
		return
	}
	hit := Hit{Rule: rule, Span: span, Instead: when(instead != rule, instead), Reach: k.reach(cmp.Or(instead, rule))}
	if !slices.Contains(k.hits[max(0, len(k.hits)-recentHits):], hit) {
		k.hits = append(k.hits, hit)
	}
}

func (k *checker) roots() place.Roots {
	if k.site.Remote {
		return place.NewRoots("", "", "")
	}
	return k.script.Roots
}

func (k *checker) classify(path word.Value) place.Target { return k.roots().Classify(k.site.Dir, path) }

func (k *checker) checkCall() {
	if k.Program == "" {
		k.checkUnresolved()
		return
	}
	// The file systems of macOS and Windows find rm when asked for RM.
	program := strings.TrimSuffix(strings.ToLower(k.Program), ".exe")
	if program == "git" || strings.HasPrefix(program, "git-") {
		k.checkGit(strings.TrimPrefix(program[len("git"):], "-"))
		return
	}
	if asksForHelp(k.Args) {
		return
	}
	if word.Has(k.Stdin, word.Yes) && word.In(program, packageManagers) {
		k.hitPipeline(&yesToInstall)
	}
	if !k.checkHostedSettings(program) {
		k.checkPhrases(program)
	}
	if !k.Builtin {
		k.checkOpenings(program)
		k.checkKeyRead(program)
	}
	if checkProgram := checkFor(program); checkProgram != nil {
		checkProgram(k)
	}
}

func checkFor(program string) func(*checker) {
	switch program {
	case "rm", "grm", "unlink", "rimraf", "del-cli", "srm":
		return (*checker).checkRemove
	case "shred":
		return (*checker).checkShred
	case "mv", "gmv", "cp", "install", "ln":
		return (*checker).checkCopy
	case "tar", "gtar", "bsdtar":
		return (*checker).checkTar
	case "zip", "unzip":
		return (*checker).checkZip
	case "rsync":
		return (*checker).checkRsync
	case "tee", "sponge":
		return (*checker).checkTee
	case "truncate":
		return (*checker).checkTruncate
	case "sed", "gsed":
		return (*checker).checkSed
	case "perl":
		return (*checker).checkPerl
	case "dd", "dcfldd":
		return (*checker).checkDd
	case "wipefs":
		return (*checker).checkWipefs
	case "fdisk", "sfdisk", "gdisk", "sgdisk", "parted":
		return (*checker).checkPartitioner
	case "crontab":
		return (*checker).checkCrontab
	case "docker", "podman", "nerdctl", "docker-compose":
		return (*checker).checkContainers
	case "kubectl", "oc", "k", "microk8s.kubectl":
		return (*checker).checkKubectl
	case "apt", "apt-get", "aptitude", "yum", "dnf", "zypper", "apk", "dpkg", "rpm", "pacman", "yay", "paru":
		return (*checker).checkPackages
	case "chmod":
		return (*checker).checkChmod
	case "chown", "chgrp":
		return (*checker).checkChown
	case "setfacl", "chattr":
		return (*checker).checkAttributes
	case "kill", "pkill", "killall":
		return (*checker).checkKill
	case "curl", "wget", "http", "https", "xh":
		return (*checker).checkRequest
	case "nc", "ncat", "netcat", "socat", "telnet", "openssl":
		return (*checker).checkSocket
	case "scp", "sftp", "ssh", "mail", "mailx", "sendmail", "aws", "gsutil", "rclone", "dig", "nslookup":
		return (*checker).checkSender
	case "gh", "glab":
		return (*checker).checkHostingTool
	case "az", "hub", "cf", "pulumi", "tea":
		return (*checker).checkRawRequest
	case "terraform", "tofu":
		return (*checker).checkTerraform
	case "ssh-keygen":
		return (*checker).checkKeygen
	case "rename", "prename", "perl-rename":
		return (*checker).checkRename
	case "sort", "cc", "gcc", "g++", "clang", "iconv":
		return (*checker).checkOutputOption
	case "yq", "dasel":
		return (*checker).checkInPlace
	case "vercel", "vc":
		return (*checker).checkVercel
	case "redis-cli", "valkey-cli", "keydb-cli":
		return (*checker).checkRedis
	case "mongo", "mongosh":
		return (*checker).checkMongo
	}
	switch {
	case strings.HasPrefix(program, "mk") || program == "newfs":
		return (*checker).checkMkfs
	case isSQLClient(program):
		return (*checker).checkSQL
	}
	return nil
}

// isConfirmed reports whether the answer to a program's "are you sure?" is piped in.
func (k *checker) isConfirmed() bool {
	return word.Has(k.Stdin, word.Yes) || strings.HasPrefix(strings.TrimSpace(k.Stdin), "y")
}

// asksForHelp reports whether a program would print its usage and do nothing else.
func asksForHelp(args []word.Value) bool {
	for i, arg := range args {
		switch arg.Text {
		case "--":
			return false
		case "--help", "-help":
			return !isText(args, i)
		}
	}
	return false
}

// isText reports whether an argument follows an option that takes any text, and so is no option.
func isText(args []word.Value, i int) bool {
	return i > 0 && word.In(args[i-1].Text, "-e -m -c -o -H --exclude --include --message --description")
}
