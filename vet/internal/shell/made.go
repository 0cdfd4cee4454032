package shell

import (
	"path"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/word"
)

// A Kind is a sort of thing that a script can make, and later remove.
type Kind string

// The kinds. The names of the first four are resolved paths.
const (
	File      Kind = "file"
	Directory Kind = "directory"
	Checkout  Kind = "checkout" // a clone or a linked worktree
	MovedTo   Kind = "moved"    // a file that mv has put there
	Branch    Kind = "branch"
	Container Kind = "container"
	Volume    Kind = "volume"
	Database  Kind = "database"
	Resource  Kind = "resource" // anything else that a tool creates by name
)

// A Thing is something that the script has made.
type Thing struct {
	Kind Kind
	Name string
	// Certain is false if the script goes on even when a thing of that name was there already.
	Certain bool
}

func (t Thing) key() string { return keyMade + string(t.Kind) + " " + t.Name }

// A maker is a command that creates a thing, and fails if the name is taken.
type maker struct {
	programs   string
	subcommand string // in the form of opt.After
	valued     string // the other options that take a value
	option     string // the options that give the name; if none is given, the first operand does
	onlyOption bool   // no operand is the name
	kind       Kind
	reuses     bool // it succeeds on a thing that exists, too
}

const containerTools = "docker podman nerdctl"

var makers = []maker{
	{programs: "git", subcommand: "switch|checkout", option: "-c -b --create --orphan", onlyOption: true, kind: Branch},
	{programs: "git", subcommand: "worktree add", option: "-b", onlyOption: true, kind: Branch},
	{programs: "git", subcommand: "worktree add", valued: "-b -B --reason", kind: Checkout},
	{
		programs: containerTools, subcommand: "volume create", option: "--name", valued: "-d -o", kind: Volume,
		reuses: true,
	},
	{programs: containerTools, subcommand: "... run|create", option: "--name", onlyOption: true, kind: Container},
	{programs: containerTools, subcommand: "secret|service create", option: "--name", kind: Resource},
	{
		programs: "createdb", valued: "-h -p -U -O -T -E -D -l --host --port --username --owner --template",
		kind: Database,
	},
	{programs: "mysqladmin mariadb-admin", subcommand: "... create", kind: Database},
	{programs: "kubectl oc", subcommand: "create secret *", kind: Resource},
	{programs: "kubectl oc", subcommand: "create *", valued: "-n -f --namespace --image", kind: Resource},
	{programs: "helm", subcommand: "install", valued: "-n -f --namespace --values --set", kind: Resource},
	{programs: "kind k3d eksctl", subcommand: "... create", option: "-n --name", onlyOption: true, kind: Resource},
	{programs: "k3d", subcommand: "cluster create", kind: Resource},
	{programs: "lxc incus", subcommand: "launch|init *", kind: Resource},
	{programs: "multipass", subcommand: "launch", option: "-n --name", onlyOption: true, kind: Resource},
	{programs: "aws gsutil", subcommand: "... mb", valued: "-l -p --region", kind: Resource},
	{programs: "security", subcommand: "create-keychain", valued: "-p", kind: Resource},
	{programs: "gpg gpg2", option: "--quick-gen-key --quick-generate-key", onlyOption: true, kind: Resource},
	{programs: "ssh-keygen", option: "-f", onlyOption: true, kind: File},
	{programs: "age-keygen", option: "-o --output", onlyOption: true, kind: File},
}

// noteMaking proves what a call creates.
func (w *walker) noteMaking(c *Call) {
	switch c.Program {
	case "mkdir":
		if parsed := opt.GNU(c.Args, "-m --mode"); !parsed.Has("-p --parents") {
			for _, dir := range parsed.Operands {
				w.proveMade(c, Directory, dir.Text)
			}
		}
	case "mv":
		w.noteMove(c)
	case "openssl", "keytool":
		parsed := opt.Spec{OneDash: true, Valued: "-out -keyout"}.Parse(c.Args)
		for _, name := range parsed.Values("-out -keyout") {
			w.proveMade(c, File, name.Text)
		}
	case "psql", "mysql", "mariadb":
		fields := strings.Fields(strings.ReplaceAll(word.Join(c.Args), ";", " "))
		for i := 2; i < len(fields); i++ {
			if strings.EqualFold(fields[i-2]+" "+fields[i-1], "create database") {
				w.proveMade(c, Database, strings.Trim(fields[i], "\"`"))
			}
		}
	case "ssh-keygen":
		// With these options, -f names a key that exists.
		if (opt.Spec{Valued: "-f -t -b -C -N"}).Parse(c.Args).Has("-y -l -p -e -i -c -B -R -F -H -Y -s") {
			return
		}
	case "git":
		w.noteGitMaking(c)
	}
	for i := range makers {
		if word.In(c.Program, makers[i].programs) {
			w.applyMaker(c, &makers[i])
		}
	}
}

func (w *walker) applyMaker(c *Call, m *maker) {
	args, ok := opt.After(c.Args, m.subcommand)
	if !ok || c.Program == "git" && opt.IsOption(c.Args[0].Text) {
		// A global option may point git at another repository.
		return
	}
	parsed := opt.Spec{Valued: m.valued + " " + m.option}.Parse(args)
	name := parsed.Text(m.option)
	if name == "" && !m.onlyOption {
		name = parsed.Operand(0)
	}
	switch {
	case parsed.Has("--dry-run --help"):
	case m.reuses:
		w.bindProof(w.track(Thing{Kind: m.kind, Name: name}), likely)
	default:
		w.proveMade(c, m.kind, name)
	}
}

func (w *walker) noteGitMaking(c *Call) {
	switch {
	case len(c.Args) < 2:
	case c.Args[0].Text == "branch" && !slices.ContainsFunc(c.Args,
		func(v word.Value) bool { return opt.IsOption(v.Text) }):
		w.proveMade(c, Branch, c.Args[1].Text)
	case c.Args[0].Text == "fetch" && word.Like(c.Args[len(c.Args)-1].Text, "pull/* refs/pull/* merge-requests/*"):
		// Git refuses to lose commits of a branch that is there already, and the remote keeps the fetched ones.
		_, branch, _ := strings.Cut(c.Args[len(c.Args)-1].Text, ":")
		w.proveMade(c, Branch, branch)
	case c.Args[0].Text == "clone":
		w.proveMade(c, Checkout, cloneDir(c.Args[1:]))
	}
}

// cloneDir returns the directory that the arguments of git clone make, or "".
func cloneDir(args []word.Value) string {
	switch operands := opt.GNU(args, "-b -o -c -j --branch --origin --config --depth --filter --jobs").Operands; {
	case len(operands) > 1:
		return operands[1].Text
	case len(operands) == 1:
		return strings.TrimSuffix(path.Base(operands[0].Text), ".git")
	}
	return ""
}

// noteMove forgets the files and directories that a move may fill with older work, and remembers its destination.
func (w *walker) noteMove(c *Call) {
	operands := opt.GNU(c.Args, "-t -S --target-directory --suffix").Operands
	for _, thing := range w.things {
		named := func(v word.Value) bool {
			name := place.Resolve(c.Dir, v.Text)
			return place.Within(name, thing.Name) || place.Within(thing.Name, name)
		}
		if slices.ContainsFunc(operands, named) || len(operands) < 2 || word.AnyIn(c.Args, "-t") {
			w.bind(thing.key(), binding{})
		}
	}
	if len(operands) == 2 {
		w.proveMade(c, MovedTo, operands[1].Text)
	}
}

func (w *walker) proveMade(c *Call, kind Kind, name string) {
	// Unknown names that are spelled alike need not be the same.
	if strings.Trim(name, word.Unknown+word.NonEmpty+word.Optional+"/") == "" || word.IsPattern(name) {
		return
	}
	switch kind {
	case File, Directory, Checkout, MovedTo:
		name = place.Resolve(c.Dir, name)
	case Branch:
		name = c.Dir + " " + name
	default:
	}
	w.prove(w.track(Thing{Kind: kind, Name: name}), false)
}

// track puts a thing among those that calls are told of, and returns the key of its proof.
func (w *walker) track(thing Thing) string {
	if !slices.Contains(w.things, thing) {
		w.things = append(w.things[max(0, len(w.things)+1-maxProofs):], thing)
	}
	return thing.key()
}

// madeSoFar returns the things that the script has made on every branch that leads here.
func (w *walker) madeSoFar() (things []Thing) {
	for _, thing := range w.things {
		w.spend(0, len(thing.Name))
		if strength := w.proven(thing.key()); strength != "" {
			thing.Certain = strength == certain
			things = append(things, thing)
		}
	}
	return things
}
