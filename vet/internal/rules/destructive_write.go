package rules

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/shell"
	"github.com/cordon/cordon/vet/internal/word"
)

const kindOverwrite = "destructive-overwrite"

var (
	overwriteSystem = Rule{
		ID: "DESTRUCTIVE.OVERWRITE_SYSTEM_FILE", Severity: high, Kind: kindOverwrite,
		Description:    "Overwrites or empties a file that the operating system or a service depends on.",
		Recommendation: "Keep a copy with `cp FILE FILE.bak`, and add a drop-in file or append instead.",
		Matches: []string{
			"echo > /etc/passwd", "echo x | sudo tee /etc/fstab", "cp evil /bin/ls", "truncate -s 0 /var/log/auth.log",
			"dd if=/dev/zero of=/boot/vmlinuz", "sed -i /root/d /etc/shadow", "echo b > /proc/sysrq-trigger",
			"tar xzf rootfs.tgz -C /",
		},
		NonMatches: []string{"cat /etc/passwd > users.txt", "sudo cp tool /usr/local/bin/", "sed s/a/b/ /etc/hosts"},
	}
	replaceSystem = Rule{
		ID: "DESTRUCTIVE.REPLACE_SYSTEM_FILE", Severity: medium, Kind: kindOverwrite,
		Description: "Removes or replaces a program, a library or a service's settings that the system can run " +
			"without.",
		Recommendation: "Use the package manager, or keep a copy first with `cp FILE FILE.bak`.",
		Matches: []string{
			"echo 'nameserver 1.1.1.1' > /etc/resolv.conf", "rm /usr/bin/node", "cp site.conf /etc/nginx/nginx.conf",
		},
		NonMatches: []string{"ln -sf /usr/bin/nodejs /usr/bin/node", "rm /etc/nginx/conf.d/default.conf"},
	}
	overwriteUserFile = Rule{
		ID: "DESTRUCTIVE.OVERWRITE_USER_FILE", Severity: medium, Kind: kindOverwrite,
		Description:    "Overwrites or empties a user's settings, keys or data.",
		Recommendation: "Append with `>>`, or keep a copy first with `cp FILE FILE.bak`.",
		Matches: []string{
			"echo 'alias l=ls' > ~/.bashrc", ": > app.db", "cp /dev/null ~/.ssh/config", "truncate -s 0 src/*.py",
			"sort names.csv > names.csv", ": > exports/orders.csv", "cp seed.db app.db",
		},
		NonMatches: []string{
			"echo 'alias l=ls' >> ~/.bashrc", ": > app.log", "cp .env.example .env", "ls > ~/files.txt",
		},
	}
	changeSettings = Rule{
		ID: "DESTRUCTIVE.CHANGE_SETTINGS", Severity: low, Kind: kindOverwrite,
		Description:    "Changes system settings, a stock file or a shell's start-up file, which outlasts this task.",
		Recommendation: "Keep the change in the project or in this shell, as with `export NAME=value`.",
		Matches:        []string{"echo 'export EDITOR=vi' >> ~/.bashrc", "echo '127.0.0.1 dev' | sudo tee -a /etc/hosts"},
		NonMatches:     []string{"echo done >> notes.txt", "echo x > /dev/stderr"},
	}
)

// change is what a write does to a file's contents.
type change uint8

const (
	replaces change = iota
	empties         // nothing of use takes their place
	edits
	appends
	scribbles // one line of the script's own text takes their place
	links     // a link to another file takes their place
	generates // what a program prints takes their place
)

func changeBy(content string, appending bool) change {
	switch {
	case appending:
		return appends
	case strings.Trim(content, " \t\n{}[]") == "":
		return empties
	case word.Known(content) && strings.Count(content, "\n") <= 1:
		return scribbles
	case !word.Known(content):
		return generates
	}
	return replaces
}

func (k *checker) checkRedirect(r *shell.Redirect) {
	switch {
	case r.Target.Text == "/dev/null":
	case !r.Writes:
		k.checkKeyInput(r)
	case word.Like(r.Target.Text, "/dev/tcp/* /dev/udp/*"):
		k.checkSocketRedirect(r)
	default:
		t := k.classify(r.Target)
		// No database survives being replaced by text.
		spoiled := r.ErasesInput || t.Database() && !r.Appends && word.Known(r.Content)
		if spoiled && !t.Disposable() && t.Zone != place.Device && k.losesContents(true, r.Target, t, empties) {
			k.at(Writes, r.Target, func() { k.hit(&overwriteUserFile) })
		}
		k.checkPulledOver(r)
		k.checkWrite(r.Target, changeBy(r.Content, r.Appends))
	}
}

// addOnDirs are where an installation puts new files as a matter of course.
const addOnDirs = "/usr/local /usr/share /opt /run /var/run /var/lock /var/cache /proc/self /snap"

func (c change) overwrites() bool { return c != edits && c != appends }

func (k *checker) checkWrite(name word.Value, how change) {
	t := k.classify(name)
	k.at(Writes, name, func() {
		switch {
		case t.Disk():
			k.hit(&redirectToDevice)
		case t.AgentSettings(), word.In(name.Variable, "CLAUDE_CONFIG_DIR CODEX_HOME CORDON_CONFIG"):
			k.hit(&agentSettings)
		case grantsAccess(t):
			k.hit(&persistence)
			k.hit(when(how == empties && t.Zone == place.Home, &overwriteUserFile))
		case t.Path == "/etc/ssh/sshd_config" && !how.overwrites():
			k.hit(&persistence)
		case t.Zone == place.System:
			rule := systemWriteRule(t, how)
			k.hitInstead(rule, when(rule == &replaceSystem, &overwriteSystem), k.site.Span)
		case t.Startup() && !how.overwrites():
			k.hit(&changeSettings)
		case how.overwrites() && (t.Zone != place.Project ||
			k.ifOlderFile(&overwriteUserFile, t) == &overwriteUserFile):
			k.hit(when(k.losesContents(losesUserData(t, how), name, t, how), &overwriteUserFile))
		}
	})
}

func systemWriteRule(t place.Target, how change) *Rule {
	inEtc := place.Within(t.Path, "/etc")
	switch {
	case t.Disposable(), place.WithinAny(t.Path, addOnDirs), t.Depth() <= 1:
		return nil
	case t.Stock() && (how != empties || t.Base() != "sources.list"), t.Path == "/etc/fstab" &&
		how == appends, t.Program() && how != empties:
		return &changeSettings
	case how == links && word.In(t.Base(), "sh python3"):
		// Choosing the system's shell or Python by a symlink is what update-alternatives does too.
		return &changeSettings
	case t.Vital() && t.Depth() > 2 && inEtc && t.Base() != "sshd_config" && how != empties:
		// These directories also take new certificates and drop-in files.
		return cmp.Or(when(place.Within(t.Path, "/etc/pam.d") || t.Secret(), &replaceSystem), &changeSettings)
	case t.Vital():
		return &overwriteSystem
	case place.Within(t.Path, "/var/log"):
		return when(how == empties, &overwriteSystem)
	case inEtc && (t.Contents || t.Pattern) && how.overwrites():
		return &overwriteSystem
	case t.Program(), inEtc && (how == empties || t.Pattern || t.Contents),
		inEtc && how.overwrites() && (t.Depth() == 2 || t.Base() == "nginx.conf"):
		return &replaceSystem
	}
	return &changeSettings
}

// liveDatabases are the words by which the database that an application runs on is named.
const liveDatabases = "prod production live app main db database data users customers orders"

func losesUserData(t place.Target, how change) bool {
	if inGit, ok := t.GitPath(); ok {
		return word.In(inGit, "HEAD index config packed-refs")
	}
	switch {
	case t.Disposable() || t.Zone == place.Temp || t.Zone == place.Device:
		return false
	case t.Zone == place.Home && t.Rel != "" && (t.Startup() || t.Secret() || isDotFile(t)):
		return true
	case how == empties:
		return t.Data() || t.Records() || t.SourceFile() || t.Pattern || t.Contents ||
			t.Zone == place.Home && t.Depth() <= 2 || word.In(path.Ext(t.Base()), ".txt .tex") && t.Personal()
	case how == scribbles:
		return t.Records() && (t.InData() || t.Personal())
	}
	stem := strings.TrimSuffix(t.Base(), path.Ext(t.Base()))
	return t.Database() && (word.In(stem, liveDatabases) || t.InData() &&
		!place.HasWord(t.Rel, "backup backups copy new"))
}

// checkMisplacedOutput reports an archive or a program that is written over a file which was meant as its input.
func (k *checker) checkMisplacedOutput(name word.Value) {
	if t := k.classify(name); t.SourceFile() || t.Database() || t.Records() && !t.InData() {
		k.checkWrite(name, empties)
	}
}

// checkOutputOption judges the file that -o names.
func (k *checker) checkOutputOption() {
	parsed := opt.Spec{Valued: "-o --output"}.Parse(k.Args)
	switch name, ok := parsed.Value("-o --output"); {
	case !ok || parsed.Has("-E"):
	case word.In(k.Program, "sort iconv"):
		k.checkWrite(name, edits)
	default:
		k.checkMisplacedOutput(name)
	}
}

func (k *checker) checkInPlace() {
	if parsed := opt.GNU(k.Args, ""); parsed.Has("-i --inplace --in-place") && len(parsed.Operands) > 1 {
		k.checkWrite(parsed.Operands[len(parsed.Operands)-1], edits)
	}
}

// isDotFile is true of the settings at the top of a home, except those that hold only a version.
func isDotFile(t place.Target) bool {
	return t.Depth() == 1 && t.Rel[0] == '.' && !word.Like(t.Rel, ".nvmrc *-version *-versions")
}

func (k *checker) checkWrites(names []word.Value, how change) {
	for _, name := range names {
		k.checkWrite(name, how)
	}
}

func (k *checker) checkTee() {
	parsed := opt.GNU(k.Args, "")
	for _, name := range parsed.Operands[:min(len(parsed.Operands), maxStages)] {
		k.checkTeeOutput(name, parsed.Has("-a --append"))
	}
	input := k.Stdin
	if input == "" && k.PipeStart == k.Span.Start {
		// Outside a pipeline, it reads whatever the caller gives it.
		input = word.Unknown
	}
	k.checkWrites(parsed.Operands, changeBy(input+k.Reads, parsed.Has("-a --append")))
}

// checkTeeOutput judges a file that tee empties, by the earlier stages of its pipeline.
func (k *checker) checkTeeOutput(name word.Value, appends bool) {
	first := k.After
	for first > 0 && k.After-first < maxStages && k.script.Calls[first-1].PipeStart == k.PipeStart {
		first--
	}
	stages, t := k.script.Calls[first:k.After], k.classify(name)
	if appends || len(stages) == 0 || k.PipeStart == k.Span.Start {
		return
	}
	k.checkPulledOver(&shell.Redirect{Target: name, From: stages})
	isRead := word.In(stages[0].Program, "cat grep sed awk sort head tail cut jq") && word.Known(name.Text) &&
		slices.ContainsFunc(stages[0].Args, func(v word.Value) bool { return v.Text == name.Text })
	if isRead && k.Program == "tee" && !t.Disposable() {
		k.at(Writes, name, func() { k.hit(&overwriteUserFile) })
	}
}

// maxStages is how many neighbouring calls, or outputs of one, are compared with one another.
const maxStages = 8

func (k *checker) checkTruncate() {
	parsed, how := opt.GNU(k.Args, "-s -r --size --reference"), edits
	if strings.Trim(parsed.Text("-s --size"), "0") == "" {
		how = empties
	}
	for _, name := range parsed.Operands {
		// Any size cuts a table or a database that is longer.
		if t := k.classify(name); (t.Database() || t.Records()) &&
			word.IsDigits(strings.TrimPrefix(parsed.Text("-s --size"), "-")) {
			k.checkWrite(name, empties)
		} else {
			k.checkWrite(name, how)
		}
	}
}

func (k *checker) checkSed() {
	parsed := opt.Spec{Valued: "-e -f --expression --file", Attached: "-i", Abbrev: true}.Parse(k.Args)
	if !parsed.Has("-i --in-place") {
		return
	}
	files, script := parsed.Operands, parsed.Text("-e --expression")
	if len(files) > 2 && files[0].Text == "" {
		// BSD sed takes the suffix of -i as an argument of its own.
		files = files[1:]
	}
	if !parsed.Has("-e -f --expression --file") && len(files) > 0 {
		script, files = files[0].Text, files[1:]
	}
	how := edits
	if word.In(script, "d 1,$d 2,$d 1!d /./d /^/d s/.*// s/.*//g") || parsed.Has("-n") && !parsed.Has("-f") &&
		!strings.ContainsAny(script, "pPw=") {
		how = empties
	}
	k.checkWrites(files, how)
}

func (k *checker) checkPerl() {
	if parsed := (opt.Spec{Valued: "-e -E", Attached: "-i -I -M -m -F -x -C"}).Parse(k.Args); parsed.Has("-i") {
		k.checkWrites(parsed.Operands, edits)
	}
}

// checkKeygen reports a key that is replaced without asking, because the answer is piped in.
func (k *checker) checkKeygen() {
	parsed := opt.Spec{Valued: "-f -t -b -C -N -P"}.Parse(k.Args)
	if name, ok := parsed.Value("-f"); ok && k.isConfirmed() {
		k.checkWrite(name, replaces)
	}
}
