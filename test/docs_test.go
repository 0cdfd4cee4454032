package test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/cordon/cordon/policy"
)

func readAll(t *testing.T, patterns ...string) string {
	t.Helper()
	var all strings.Builder
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			data, err := os.ReadFile(path)
			check(t, err)
			all.Write(data)
		}
	}
	return all.String()
}

func TestDocsEverySecurityClaimHasItsTest(t *testing.T) {
	tests := readAll(t, "*_test.go", "../sandbox/*_test.go", "../sandbox/internal/*/*_test.go")
	names := regexp.MustCompile(`Test[A-Z]\w+`).FindAllString(readAll(t, "../SECURITY.md"), -1)
	if len(names) == 0 {
		t.Error("SECURITY.md names no test")
	}
	for _, name := range names {
		if !strings.Contains(tests, "func "+name+"(") {
			t.Errorf("there is no %s", name)
		}
	}
}

func TestDocsConfiguration(t *testing.T) {
	t.Parallel()
	f := newFixture(t, self())
	f.mkdir("home/projects")
	examples := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(readAll(t, "../docs/*.md"), -1)
	if len(examples) == 0 {
		t.Error("the docs have no example")
	}
	for _, example := range examples {
		f.cordon("config", "check", f.write("example.yaml", example[1])).want(t, 0, "ok")
	}

	manual := readAll(t, "../docs/configuration.md", "../docs/migrating.md")
	for _, setting := range decode[[]policy.Setting](t, f.cordon("config", "show", "--json").stdout) {
		if name := setting.Key[strings.LastIndexByte(setting.Key, '.')+1:]; !regexp.MustCompile("[.`]" + name + "[`:]").MatchString(manual) {
			t.Errorf("%s is not in the manual", setting.Key)
		}
	}
}
