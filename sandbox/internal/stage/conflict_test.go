package stage

import (
	"errors"
	"strings"
	"testing"
)

const smallTree = "mkdir -p d/sub spare; for f in f g d/f d/sub/f spare/f; do echo $f > $f; done"

func (b *bench) conflicts(err error) string {
	b.Helper()
	conflict, ok := errors.AsType[*ConflictError](err)
	if !ok {
		check(b, err)
		return ""
	}
	var parts []string
	for _, c := range conflict.Conflicts {
		parts = append(parts, c.Host+" "+b.short(c.Path))
	}
	return strings.Join(parts, ", ")
}

func TestConflicts(t *testing.T) {
	// The host acts before the command, or during it (before the changes are first looked at), or after.
	for name, c := range map[string]struct{ before, staged, during, after, want string }{
		"edited":        {staged: "echo x >> f", after: "echo y >> f", want: "changed f"},
		"edited before": {before: "echo y > f", staged: "echo x >> f", want: "changed f"},
		"edited, with the mtime reset": {staged: "echo x >> f",
			during: "touch -r f ../t; echo y > f; touch -r ../t f", want: "changed f"},
		"replaced with an older file": {staged: "echo x >> f", during: "mv g f", want: "changed f"},
		"mode changed":                {staged: "echo x >> f", after: "chmod +x f", want: "changed f"},
		"edited, and staged deleted":  {staged: "rm f", during: "echo y > f", want: "changed f"},
		"created on both sides":       {staged: "echo x > n", after: "echo y > n", want: "created n"},
		"created during":              {staged: "echo x > n", during: "echo y > n", want: "changed n"},
		"deleted":                     {staged: "sed -i s/f/x/ f", after: "rm f", want: "deleted f"},
		"deleted during":              {staged: "echo x >> f", during: "rm f", want: "deleted f"},
		"directory deleted":           {staged: "echo x > d/n", after: "rm -r d", want: "deleted d"},
		"directory deleted during":    {staged: "echo x > d/n", during: "rm -r d", want: "deleted d"},
		"directory swapped": {staged: "echo x > d/f", after: "mv d old; mv spare d",
			want: "changed d/f, changed d"},
		"directory swapped during": {staged: "echo x > d/f", during: "mv d old; mv spare d", want: "changed d"},
		"directory turned into a symlink": {staged: "echo x > d/f", after: "mv d old; ln -s old d",
			want: "changed d, deleted d/f"},
		"added in a deleted directory": {staged: "rm -r d", after: "echo y > d/sub/n",
			want: "changed d/sub, changed d/sub/n"},
		"edited in a deleted directory":   {staged: "rm -r d", during: "echo y > d/sub/f", want: "changed d/sub/f"},
		"added in a replaced directory":   {staged: "rm -r d; mkdir d", after: "mv spare d/", want: "changed d/spare"},
		"both changed a directory's mode": {staged: "chmod 700 d", after: "chmod 750 d", want: "changed d"},
		"a directory's mode, during":      {staged: "echo x > d/n", during: "chmod 750 d", want: "changed d"},

		"neighbours": {before: "echo y > d/1", staged: "echo x | tee d/f > d/n; rm f",
			during: "echo y > d/2; rm g", after: "rm -r d/sub"},
		"neighbours of a rename":             {staged: "mv d/f d/n; echo x >> d/n", during: "echo y > d/other"},
		"neighbours of a hard link":          {staged: "ln d/f d/n", during: "echo y > d/other"},
		"neighbours of a directory's mode":   {staged: "chmod 700 d", during: "echo y > d/other"},
		"the mode of a directory passed":     {staged: "echo x > d/n", after: "chmod 750 d ."},
		"a directory that the host unpacked": {before: "cp -a d copy", staged: "echo x > copy/n"},
		"only copied up":                     {staged: "touch f g; echo x > n", after: "echo y > f; rm g"},
		"a directory only passed":            {staged: "echo x > d/n; rm d/n", after: "rm -r d"},
		"the same on both sides":             {staged: "rm f; echo x > g", during: "rm f; echo x > g"},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, smallTree)
			b.host(c.before)
			b.shell(b.view(), c.staged)
			b.host(c.during)
			b.changes(Rules{})
			b.host(c.after)
			b.reopen()
			host := snapshot(t, b.work, true)
			_, err := b.tryApply(Rules{})
			b.equal(b.conflicts(err), c.want)
			if err != nil {
				snapshot(t, b.work, true).mustEqual(t, "the host", host)
			}
		})
	}
}

func TestHostChangesSurviveAnApply(t *testing.T) {
	b := newBench(t, smallTree)
	b.run("touch f g; echo x > d/n")
	b.host("echo y > f; rm g; chmod 750 d; echo y > d/other")
	b.apply()
	b.equal(b.host("cat f d/n d/other; stat -c %a d; ls"), "y\nx\ny\n750\nd\nf\nspare\n")
}

func TestAnEarlierApplyIsNoConflict(t *testing.T) {
	b := newBench(t, smallTree+"; ln g twin")
	b.run("echo 1 | tee f g twin d/f d/sub/f > rest; mkdir -p new/deep; echo 1 | tee new/deep/a > new/b; mv spare/f spare/moved")
	b.apply("f", "g", "d/f", "new/deep", "spare/f")
	b.reopen()
	b.equal(b.describe(b.changes(Rules{})), "changed d/sub/f, added new/b, added rest, added spare/moved, changed twin")

	b.host("echo y > spare/other")
	b.run("echo 2 | tee f > new/deep/a; rm -r d; mv spare/moved spare/again")
	b.apply("f", "twin", "new", "d", "spare")
	b.equal(b.host("cat f twin new/deep/a new/b; ls . spare"),
		"2\n1\n2\n1\n.:\nf\ng\nnew\nspare\ntwin\n\nspare:\nagain\nother\n")

	// The host's edit of what was applied is a conflict again, and holds up nothing else.
	b.run("echo 3 > f")
	b.host("echo y > f")
	_, err := b.tryApply(Rules{})
	b.equal(b.conflicts(err), "changed f")
	b.apply("rest")
}
