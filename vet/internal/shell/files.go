package shell

import (
	"path"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/word"
)

// file is what the script has written to a path. Appending to it copies nothing.
type file struct {
	strings.Builder
	written map[addition]bool // on branches
	// variables lists those that named the file, if its name is unknown. "" stands for any.
	variables []string
}

// addition is text that the command at one place adds to a file.
type addition struct {
	at   word.Span
	text string
}

// repeats reports whether a branch has added the same lines before. A statement is replayed for
// every value that it may be given, and its file must not grow with each replay.
func (w *walker) repeats(name string, a addition) bool {
	f := w.files[name]
	if f == nil || w.branches == 0 || !strings.HasSuffix(a.text, "\n") {
		return false
	}
	seen := f.written[a]
	if f.written == nil {
		f.written = map[addition]bool{}
	}
	f.written[a] = true
	return seen
}

// maxCoarseFile is the size past which a coarse walk adds no more of a branch's text to a file.
const maxCoarseFile = 2 << 10

func (w *walker) remember(name, text string, appends bool) {
	if w.files == nil {
		w.files = map[string]*file{}
	}
	f := w.files[name]
	// A write that may not happen leaves the old contents possible too.
	if f == nil || !appends && w.branches == 0 {
		f = &file{}
		w.files[name] = f
	}
	if w.script.Coarse && w.branches > 0 && f.Len() > maxCoarseFile {
		// Files that are copied into one another on branches would double each time.
		text = word.Taints(text)
	}
	if w.spend(0, len(text)) {
		f.WriteString(text)
	}
}

// onPath stands for any directory on PATH. A file stored under it can be run by its bare name.
const onPath = "/bin/"

// store notes a write to a file, and follows the text if something will run it later.
func (w *walker) store(name word.Value, text string, appends bool, at word.Span) {
	target := w.roots.Classify(w.dir(), name)
	if !w.repeats(target.Path, addition{at, text}) {
		w.remember(target.Path, text, appends)
	}
	if f := w.files[target.Path]; isUnnamed(target) && len(f.variables) < maxProofs {
		f.variables = append(f.variables, name.Variable)
	}
	if word.Has(text, word.Curl+word.Wget) {
		w.noteDownload(target.Path)
	}
	if isOpaque(text) {
		return
	}
	if dir := path.Dir(target.Path); strings.HasSuffix(dir, "bin") && dir+"/" != onPath {
		w.remember(onPath+target.Base(), text, appends)
	}
	defer func(outer bool) { w.stored = outer }(w.stored)
	w.stored = true
	switch {
	case target.Startup():
		w.leftToRun(text, at)
	case target.Cron():
		w.cronTable(text, at)
	case word.Like(target.Base(), "*.service *.desktop"):
		for line := range strings.Lines(text) {
			if key, command, ok := strings.Cut(line, "="); ok && strings.HasPrefix(key, "Exec") {
				w.leftToRun(strings.TrimLeft(command, "-@+!"), at)
			}
		}
	}
}

// isUnnamed reports whether nothing is known of a file's own name.
func isUnnamed(t place.Target) bool { return word.Fill(t.Base(), "") == "" }

// mayBe reports whether a name, which is spelled like the file's, may be that of the same file.
func (f *file) mayBe(name word.Value) bool {
	return name.Variable == "" || len(f.variables) == 0 || len(f.variables) == maxProofs ||
		slices.Contains(f.variables, "") || slices.Contains(f.variables, name.Variable)
}

// isOpaque reports whether nothing at all is known about text.
func isOpaque(text string) bool { return strings.Trim(text, word.Unknown+word.Secret+"\n") == "" }

// leftToRun follows shell text that the script installs for something else to run.
func (w *walker) leftToRun(text string, at word.Span) {
	w.nested(func() {
		w.subshell(func() {
			w.implied, w.in, w.out = true, "", nil
			w.level++
			w.source(source{text: text, origin: at})
		})
	})
}

func (w *walker) crontab(c *Call) {
	parsed := opt.Spec{Valued: "-u"}.Parse(c.Args)
	if parsed.Has("-l -r -e") {
		return
	}
	text := w.in
	if len(parsed.Operands) > 0 {
		text, _ = w.content(parsed.Operands[0])
	}
	w.cronTable(text, c.pipeline())
}

// cronTable follows the commands of a crontab, or of a script in one of cron's directories.
func (w *walker) cronTable(text string, at word.Span) {
	const scheduleFields = 5
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		switch {
		case isOpaque(line) || len(fields) == 0:
			continue
		case strings.HasPrefix(fields[0], "@"):
			fields = fields[1:]
		case len(fields) > scheduleFields && strings.Trim(fields[0], "0123456789*/,-") == "":
			fields = fields[scheduleFields:]
		}
		if len(fields) > 0 && fields[0] == "root" {
			fields = fields[1:]
		}
		w.leftToRun(strings.Join(fields, " "), at)
	}
}

// content returns what reading a file gives, and whether the script put it there.
func (w *walker) content(name word.Value) (string, bool) {
	if word.In(name.Text, "- /dev/stdin /dev/fd/0 /proc/self/fd/0") {
		return w.in, true
	}
	target := w.roots.Classify(w.dir(), name)
	f, known := w.files[target.Path]
	known = known && f.mayBe(name)
	switch {
	case target.Secret() && (!known || isOpaque(f.String())):
		return word.Secret, false
	case known && w.spend(0, f.Len()):
		return w.checked(target.Path, f.String()), true
	case target.Path == "/dev/null":
		return "", false
	}
	return word.Unknown, false
}

// program returns the text of a script that is about to be run, if anything is known of it.
func (w *walker) program(name word.Value) (string, bool) {
	text, known := w.content(name)
	return text, known && (!isOpaque(text) || strings.HasPrefix(name.Text, "/dev/") && text != "")
}

// recentHeredocs is how far back scriptOf looks for the place where a script was written.
const recentHeredocs = 4

// scriptOf places a script that c reads from a file or from standard input.
func (w *walker) scriptOf(c *Call, text string) source {
	for _, span := range w.heredocs[max(0, len(w.heredocs)-recentHeredocs):] {
		if strings.HasPrefix(w.original[span.Start:], text) {
			return source{text: text, exact: true, origin: span}
		}
	}
	return source{text: text, origin: c.pipeline()}
}

// noteOperands tells the rules what the script has put in the files that a call names.
func (w *walker) noteOperands(c *Call) {
	var reads []string
	for _, arg := range c.Args {
		name := arg.Text[strings.LastIndexAny(arg.Text, "=@")+1:]
		if name == "" || !w.spend(0, len(c.Dir)) {
			continue
		}
		resolved := place.Resolve(c.Dir, name)
		if w.made[resolved] {
			c.Scratch = append(c.Scratch, resolved)
		}
		if f := w.files[resolved]; f != nil && w.spend(0, f.Len()) {
			reads = append(reads, f.String())
		}
	}
	c.Reads = strings.Join(reads, "\n")
}

func (w *walker) noteMade(dir string) {
	if w.made == nil {
		w.made = map[string]bool{}
	}
	w.made[dir] = true
}

// touchFiles notes the files and directories that a call makes.
func (w *walker) touchFiles(c *Call) {
	switch c.Program {
	case "mkdir":
		for _, dir := range opt.GNU(c.Args, "-m --mode").Operands {
			w.noteMade(place.Resolve(c.Dir, dir.Text))
		}
	case "tee":
		parsed := opt.GNU(c.Args, "")
		for _, name := range parsed.Operands {
			w.store(name, w.in, parsed.Has("-a --append"), c.pipeline())
		}
	case "cp", "mv", "install", "ln":
		if operands := opt.GNU(c.Args, "-m -o -g -t").Operands; len(operands) == 2 {
			w.noteOtherName(c, operands[0].Text, operands[1].Text)
			if text, _ := w.content(operands[0]); text != word.Unknown {
				w.store(operands[1], text, false, c.Span)
			}
		}
	case "tar", "zip", "7z":
		w.archive(c)
	}
}

// archive notes that an archive holds the secrets that went into it.
func (w *walker) archive(c *Call) {
	for i, arg := range c.Args {
		if word.Like(arg.Text, "*.tar *.tgz *.gz *.bz2 *.xz *.zst *.zip *.7z") {
			if taints := word.Taints(w.contents(c.Args[i+1:])); taints != "" {
				w.store(arg, word.Unknown+taints, false, c.Span)
			}
			return
		}
	}
}

// contents returns what the files among args hold.
func (w *walker) contents(args []word.Value) string {
	var b strings.Builder
	for _, arg := range args {
		if !opt.IsOption(arg.Text) {
			text, _ := w.content(arg)
			b.WriteString(text)
		}
	}
	return b.String()
}

// CurlSpec and WgetSpec are the option syntax of the two downloaders.
var (
	CurlSpec = opt.Spec{Valued: "-A -b -c -C -d -D -e -E -F -H -K -m -o -P -Q -r -t -T -u -U -w -x -X -y -Y -z " +
		"--output --output-dir --data --data-raw --data-binary --data-ascii --data-urlencode --json --form --form-string " +
		"--upload-file --header --request --user --url --cert --key --cacert --proto --retry --max-time " +
		"--connect-timeout --user-agent --cookie --proxy --write-out --config --netrc-file --oauth2-bearer --unix-socket"}
	WgetSpec = opt.Spec{Abbrev: true, Valued: "-O -o -a -P -t -T -U -e -i -w --output-document --output-file " +
		"--directory-prefix --post-data --post-file --body-data --body-file --header --method --user-agent"}
)

// download notes where curl or wget puts what it fetches.
func (w *walker) download(c *Call) {
	hole := word.Curl
	var parsed opt.Parsed
	var name word.Value
	var named, byURL bool
	if c.Program == "curl" {
		parsed = CurlSpec.Parse(c.Args)
		name, named = parsed.Value("-o --output")
		byURL = parsed.Has("-O --remote-name --remote-name-all")
	} else {
		hole, parsed = word.Wget, WgetSpec.Parse(c.Args)
		name, named = parsed.Value("-O --output-document")
		byURL = !named
	}
	switch {
	case named && !word.In(name.Text, "- /dev/stdout"):
		w.store(name, hole, false, c.Span)
		w.proveMade(c, File, name.Text)
	case byURL:
		dir := parsed.Text("-P --directory-prefix --output-dir")
		for _, url := range parsed.Operands {
			address, _, _ := strings.Cut(url.Text, "?")
			w.store(url.With(path.Join(dir, path.Base(address))), hole, false, c.Span)
		}
	default:
		w.write(hole)
	}
}
