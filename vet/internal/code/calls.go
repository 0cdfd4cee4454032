package code

import (
	"slices"
	"strconv"
	"strings"

	"github.com/cordon/cordon/vet/internal/word"
)

// call is a function call that has been read.
type call struct {
	receiver value
	name     string
	args     []value
	start    int // its first token
	open     int // the first token of its arguments
}

func (c call) arg(i int) value {
	if i >= len(c.args) {
		return unknown
	}
	return c.args[i]
}

// on reports whether the function is called by its bare name, or as a member of a listed module.
func (c call) on(modules string) bool {
	return c.receiver.text == "" || word.In(c.receiver.name, modules)
}

const (
	treeRemovers = "rmtree remove_tree rm_rf rm_r remove_dir remove_entry remove_entry_secure rimraf rimrafSync " +
		"removeSync emptyDir emptyDirSync"
	fileRemovers = "unlink unlinkSync rm_f rmSync rmdirSync"
	fileModules  = "os fs promises fs/promises fs-extra File FileUtils Deno"
	shellCalls   = "system popen execSync shell_exec passthru proc_open getoutput getstatusoutput"
	spawnCalls   = "run call check_call check_output Popen exec spawn spawnSync execFile execFileSync execute capture2 capture3 " +
		"execv execvp"
	spawnModules = "subprocess child_process os pty Kernel Process Open3 shelljs"
	// bareCalls take arguments without parentheses in Perl and Ruby.
	bareCalls = treeRemovers + " unlink rm_f rm delete system exec spawn glob eval chdir cd open write expand_path"
)

func (s *scanner) report(kind Kind, start int, args ...string) {
	for _, arg := range args {
		s.budget -= len(arg)
	}
	if s.budget >= 0 {
		last := s.at(min(s.pos, len(s.tokens)) - 1)
		s.effects = append(s.effects, Effect{Kind: kind, Args: args, Start: s.at(start).start, End: last.end})
	}
}

func (s *scanner) shell(text string, start int) {
	if text != word.NonEmpty {
		s.report(Shell, start, text)
	}
}

// call records what a function does, and returns what it gives.
func (s *scanner) call(c call) value {
	switch {
	case s.removes(c), s.spawns(c), s.changesFile(c), s.changesData(c):
		return unknown
	case word.In(c.name, "eval exec Function") && c.on("") && len(c.args) > 0:
		if taints := word.Taints(c.arg(0).text); taints != "" {
			s.report(Like, c.start, taints)
		}
		return s.evaluate(c.arg(0).text)
	case c.name == "delete" && word.In(c.receiver.name, "requests httpx axios") && strings.HasPrefix(c.arg(0).text, "http"):
		s.report(Like, c.start, "curl", "-X", "DELETE", c.arg(0).text)
	case word.In(c.name, "post put urlopen fetch send sendall"):
		for _, arg := range c.args {
			if arg.isFile {
				s.report(Like, c.start, "curl", "-T", arg.text)
			} else if arg.text == word.Secret {
				s.report(Like, c.start, "curl", "-d", arg.text)
			}
		}
	}
	return s.result(c)
}

// hasWord reports whether a call's arguments mention a name, as in {recursive: true}.
func (s *scanner) hasWord(c call, name string) bool {
	stop := min(s.pos, len(s.tokens))
	return slices.ContainsFunc(s.tokens[min(c.open, stop):stop], func(t token) bool { return t.text == name })
}

func (s *scanner) removes(c call) bool {
	recursive := word.In(c.name, treeRemovers)
	byModule := word.In(c.name, "remove rm rmdir delete") && (word.In(c.receiver.name, fileModules) || c.name != "delete" && c.on(""))
	if !recursive && !byModule && !word.In(c.name, fileRemovers) {
		return false
	}
	targets := c.arg(0).texts()
	switch {
	case c.receiver.text != "" && c.receiver.text != word.NonEmpty:
		targets = c.receiver.texts()
	case len(c.args) == 0:
		return false
	case s.language == Perl:
		targets = flatten(c.args)
	}
	flags := "-f"
	if recursive || s.hasWord(c, "recursive") {
		flags = "-rf"
	} else if strings.HasPrefix(c.name, "rmdir") {
		return true
	}
	s.report(Like, c.start, append([]string{"rm", flags, "--"}, targets...)...)
	return true
}

func (s *scanner) spawns(c call) bool {
	isEval := c.name == "exec" && s.language == Python
	runs := word.In(c.name, shellCalls) && c.receiver.name != "platform" ||
		word.In(c.name, spawnCalls) && c.on(spawnModules) && !isEval && (c.name != "execute" || s.language == Lua)
	if !runs || len(c.args) == 0 || word.In(c.name, "run call") && s.language != Python {
		return false
	}
	argv := c.arg(0).items
	switch {
	case strings.HasPrefix(c.name, "execv"):
		argv = c.arg(1).items
	case c.arg(1).items != nil && argv == nil:
		argv = flatten(c.args[:2])
	case len(c.args) > 1 && (s.language == Perl || s.language == Ruby) && !strings.Contains(c.arg(0).text, " "):
		argv = flatten(c.args)
	}
	switch {
	case argv == nil:
		s.shell(c.arg(0).text, c.start)
	case len(argv) > 0 && word.Known(argv[0]):
		s.report(Exec, c.start, argv...)
	}
	return true
}

func (s *scanner) changesFile(c call) bool {
	path := c.arg(0).text
	switch c.name {
	case "chdir":
		s.report(ChangeDir, c.start, path)
	case "writeFile", "writeFileSync", "file_put_contents", "truncateSync":
		s.report(Write, c.start, path)
	case "appendFile", "appendFileSync":
		s.report(Append, c.start, path)
	case "write_text", "write_bytes":
		s.report(Write, c.start, c.receiver.text)
	case "write", "truncate":
		if !word.In(c.receiver.name, fileModules) {
			return false
		}
		s.report(Write, c.start, path)
	case "move", "rename", "renameSync", "mv":
		if len(c.args) != 2 || !c.on(fileModules+" shutil") {
			return false
		}
		s.report(Like, c.start, "mv", "--", path, c.arg(1).text)
	case "open", "fopen", "openSync":
		return s.opens(c)
	default:
		return false
	}
	return true
}

func (s *scanner) opens(c call) bool {
	path, mode := c.arg(0).text, c.arg(1).text
	if s.language == Perl {
		path = strings.TrimLeft(mode, "> ")
		if len(c.args) > 2 {
			path = c.arg(2).text
		}
	}
	switch {
	case strings.HasPrefix(mode, "a") || strings.HasPrefix(mode, ">>"):
		s.report(Append, c.start, path)
	case strings.HasPrefix(mode, "w") || strings.HasPrefix(mode, ">"):
		s.report(Write, c.start, path)
	default:
		return false
	}
	return true
}

// changesData reports the calls of database libraries as the SQL that they stand for.
func (s *scanner) changesData(c call) bool {
	statement := ""
	switch {
	case s.inMemory:
	case word.In(c.name, "execute executescript query exec exec_driver_sql $executeRawUnsafe raw") && c.receiver.text != "" &&
		c.receiver.name != regexpName:
		statement = c.arg(0).text
	case word.In(c.name, "drop_database dropDatabase flushall flushdb flushAll"):
		statement = "DROP DATABASE x"
	case word.In(c.name, "drop_all drop_collection"):
		statement = "DROP TABLE x"
	case c.name == "delete" && c.receiver.name == "all", c.name == "truncate" && len(c.args) == 0 && s.language == PHP,
		word.In(c.name, "delete_all destroy_all") && c.receiver.name != "where",
		word.In(c.name, "deleteMany delete_many") && s.pos-c.open <= len("{})"):
		statement = "DELETE FROM x"
	}
	if statement != "" {
		s.report(Like, c.start, SQLProgram, statement)
	}
	return statement != ""
}

// result returns the value of the functions that make paths and fetch or decode text.
func (s *scanner) result(c call) value {
	subject := c.receiver
	if len(c.args) > 0 {
		subject = c.args[0]
	}
	switch c.name {
	case "require", "__import__", "import", "import_module":
		return value{text: word.NonEmpty, name: strings.TrimPrefix(subject.text, "node:")}
	case "getattr":
		return value{text: word.NonEmpty, name: c.arg(1).text}
	case "expanduser", "expand_path", "expandvars":
		return value{text: s.expandHome(subject.text)}
	case "home", "homedir":
		return value{text: s.env.Home}
	case "getcwd", "cwd", "pwd":
		return value{text: "."}
	case "mkdtemp", "mkdtempSync", "mktemp", "mktmpdir", "tempdir", "TemporaryDirectory":
		return value{text: word.Temp}
	case "gettempdir", "tmpdir":
		return value{text: "/tmp"}
	case "getenv":
		return s.variable(subject.text)
	case "Pathname":
		if len(c.args) > 0 {
			return s.pathOf(c)
		}
	case "Path", "join", "resolve", "joinpath":
		return s.pathOf(c)
	case "new":
		if c.receiver.name == "Pathname" {
			return s.pathOf(c)
		}
	case "str", "String", "abspath", "realpath", "normpath", "absolute", "sorted", "list", "text", "compile",
		"dict", "dumps", "stringify":
		return subject
	case "decode", "read", "strip", "toString", "json", "to_s":
		return c.receiver
	case "split":
		return value{text: word.NonEmpty, items: splitWords(c)}
	case "format":
		return value{text: s.fill(c.receiver.text, "{}", flatten(c.args))}
	case "glob", "iglob", "rglob", "globSync":
		return s.globOf(c)
	case "listdir", "scandir", "readdirSync", "iterdir":
		return s.entries(c, subject)
	case "walk":
		names := s.anyName()
		return value{text: word.NonEmpty, name: c.name, items: []string{s.concat(subject.text, "/", word.Below), names, names}}
	case "open", "readFileSync", "read_text":
		return value{text: subject.text, isFile: true}
	case "b64decode", "atob", "decode64", "base64_decode", "decode_base64", "fromhex", "unhexlify":
		return value{text: word.Decoded}
	}
	return s.otherResult(c)
}

func (s *scanner) otherResult(c call) value {
	switch {
	case word.In(c.name, "get fetch") && word.In(c.receiver.name, "environ ENV"):
		return s.variable(c.arg(0).text)
	case c.name == "urlopen", word.In(c.name, "get fetch file_get_contents") && strings.HasPrefix(c.arg(0).text, "http"):
		return value{text: word.Fetched}
	case c.name == "from" && word.In(c.arg(1).text, "base64 hex"):
		return value{text: word.Decoded}
	case len(c.args) == 0:
		return s.member(c.receiver, c.name)
	}
	return value{text: word.NonEmpty, name: c.name}
}

func splitWords(c call) []string {
	text := c.receiver.text
	if c.receiver.name == "shlex" {
		text = c.arg(0).text
	}
	if len(text) > baseBytes/maxDepth {
		return nil
	}
	return strings.Fields(text)
}

func (s *scanner) pathOf(c call) value {
	if c.name == "join" && len(c.args) == 1 && c.arg(0).items != nil {
		return value{text: s.concat(strings.Join(c.arg(0).items, c.receiver.text[:min(1, len(c.receiver.text))]))}
	}
	parts := flatten(c.args)
	if c.name == "joinpath" || len(parts) == 0 {
		parts = append([]string{c.receiver.text}, parts...)
	}
	joined := parts[0]
	for _, part := range parts[1:] {
		joined = s.joinPath(joined, part)
	}
	return value{text: joined}
}

func (s *scanner) joinPath(dir, name string) string {
	// A name that came from listing a directory already has that directory.
	if s.language == Python && strings.HasPrefix(name, "/") || strings.HasPrefix(name, dir+"/") {
		return name
	}
	return s.concat(dir, "/", name)
}

func (s *scanner) globOf(c call) value {
	pattern := c.arg(0).text
	if s.language == Perl {
		pattern = s.expandHome(pattern)
	}
	if c.name == "rglob" {
		pattern = s.concat(word.Below, "/", pattern)
	}
	if c.receiver.text != "" && c.receiver.name == "" {
		pattern = s.joinPath(c.receiver.text, pattern)
	}
	return value{text: pattern}
}

// entries stands for the paths in a directory.
func (s *scanner) entries(c call, dir value) value {
	if len(c.args) == 0 && c.name != "iterdir" {
		dir.text = "."
	}
	return value{text: s.concat(dir.text, "/", s.anyName())}
}

// anyName stands for the names in a directory. A program that tests them takes only some.
func (s *scanner) anyName() string {
	if s.selective {
		return word.Some
	}
	return "*"
}

func (s *scanner) expandHome(text string) string {
	for _, prefix := range []string{"~", "$HOME"} {
		if rest, ok := strings.CutPrefix(text, prefix); ok && (rest == "" || rest[0] == '/') {
			return s.concat(s.env.Home, rest)
		}
	}
	return text
}

// member returns the value of a name that is not called.
func (s *scanner) member(receiver value, name string) value {
	switch {
	case receiver.name == "env":
		return s.variable(name)
	case word.In(name, "stdin STDIN") && s.env.Stdin != "":
		return value{text: s.env.Stdin}
	case word.In(name, "text content body name"):
		if receiver.text != "" {
			return value{text: receiver.text}
		}
	case name == "environ", name == "env" && receiver.name == "process":
		return value{text: word.Secret, name: name}
	case s.language == Awk && word.In(name, "$0 $1") && s.record != "":
		return value{text: s.concat(s.record)}
	case name == "__dirname":
		return value{text: "."}
	}
	return value{text: word.NonEmpty, name: name}
}

func (s *scanner) variable(name string) value {
	if name == "HOME" {
		return value{text: s.env.Home}
	}
	return unknown
}

func (s *scanner) subscript(v value, first string, index []value) value {
	position, err := strconv.Atoi(first)
	if v.name == "argv" {
		position--
	}
	switch {
	case word.In(v.name, "environ env ENV $_ENV $_SERVER") && len(index) == 1:
		return s.variable(index[0].text)
	case v.name == "Dir" && len(index) == 1:
		return index[0]
	case word.In(v.name, "argv ARGV $ARGV") && err == nil && position >= 0 && position < len(s.env.Args):
		return value{text: s.env.Args[position]}
	}
	return unknown
}
