//go:build fidelity

package fidelity

import (
	"encoding/json"
	"encoding/xml"
	"errors"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/cordon/cordon/test/internal/harness"
)

// A suite is one Go package's tests, or one module of CPython's.
type suite interface {
	// name starts with the language, as in "go/os".
	name() string
	// prepare fills the workspace, and returns a script that runs the suite and writes the file "report" there.
	prepare(t *testing.T, f *harness.Fixture) string
	parse(t *testing.T, report string) results
}

// results has an entry for each test that ran or was skipped.
type results map[string]result

type result struct {
	passed bool
	output string
}

func suites() []suite {
	var all []suite
	for path := range strings.FieldsSeq("os os/exec os/signal os/user syscall") {
		all = append(all, newGoPackage(path))
	}
	const (
		files = "fcntl file filecmp fileio genericpath glob grp mmap os pathlib posix posixpath pwd shutil stat " +
			"tempfile "
		processes = "fork1 openpty popen pty resource signal subprocess wait3 wait4 "
		archives  = "gzip tarfile zipapp zipfile"
	)
	for name := range strings.FieldsSeq(files + processes + archives) {
		all = append(all, pythonModule("test_"+name))
	}
	return all
}

var goRoot = sync.OnceValues(func() (string, error) {
	out, err := exec.Command("go", "env", "GOROOT").Output()
	return strings.TrimSpace(string(out)), err
})

type goPackage struct {
	path, binary string
	// build compiles the tests once, for all four runs.
	build func() ([]byte, error)
}

func newGoPackage(path string) goPackage {
	binary := filepath.Join(harness.BinDir, filepath.Base(path)+".test")
	return goPackage{path, binary, sync.OnceValues(func() ([]byte, error) {
		const script = `umask 022; exec go test -c -vet=off -o "$0" "$1"`
		return exec.Command("sh", "-c", script, binary, path).CombinedOutput()
	})}
}

func (p goPackage) name() string { return "go/" + strings.ReplaceAll(p.path, "/", "_") }

func (p goPackage) prepare(t *testing.T, f *harness.Fixture) string {
	out, err := p.build()
	if err != nil {
		t.Fatalf("compiling the tests: %v\n%s", err, out)
	}
	root, err := goRoot()
	harness.Check(t, err)
	// The tests read their own source directory, and expect it to have the package's name.
	dir := filepath.Base(p.path)
	f.OnHost("cp -RL '" + filepath.Join(root, "src", p.path) + "' " + p.binary + " .; chmod -R u+w .")
	// -test.short leaves out the stress tests, and those that compile programs.
	return "cd " + dir + "; ../" + dir + ".test -test.v=test2json -test.short -test.timeout 10m > ../report 2>&1"
}

func (goPackage) parse(t *testing.T, report string) results {
	convert := exec.Command("go", "tool", "test2json")
	convert.Stdin = strings.NewReader(report)
	events, err := convert.Output()
	harness.Check(t, err)
	found := results{}
	for decoder := json.NewDecoder(strings.NewReader(string(events))); ; {
		var event struct{ Action, Test, Output string }
		err := decoder.Decode(&event)
		if errors.Is(err, io.EOF) {
			return found
		}
		harness.Check(t, err)
		if event.Test != "" {
			before := found[event.Test]
			found[event.Test] = result{before.passed || event.Action == "pass", before.output + event.Output}
		}
	}
}

type pythonModule string

func (m pythonModule) name() string { return "python/" + string(m) }

func (m pythonModule) prepare(*testing.T, *harness.Fixture) string {
	return `/usr/bin/python3 -m test --timeout 600 --junit-xml "$PWD/report" ` + string(m)
}

func (m pythonModule) parse(t *testing.T, report string) results {
	var junit struct {
		Cases []struct {
			Name     string `xml:"name,attr"`
			Children []struct {
				XMLName xml.Name
				Text    string `xml:",chardata"`
			} `xml:",any"`
		} `xml:"testsuite>testcase"`
	}
	harness.Check(t, xml.Unmarshal([]byte(report), &junit))
	found := results{}
	for _, c := range junit.Cases {
		r := result{passed: true}
		for _, child := range c.Children {
			switch child.XMLName.Local {
			case "failure", "error", "skipped":
				r = result{false, r.output + child.XMLName.Local + ": " + child.Text}
			}
		}
		found[strings.TrimPrefix(c.Name, "test."+string(m)+".")] = r
	}
	return found
}
