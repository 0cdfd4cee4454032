package test

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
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
	examples := codeBlocks(t, "docs/*.md", "yaml")
	if len(examples) == 0 {
		t.Error("the docs have no example")
	}
	for _, example := range examples {
		f.cordon("config", "check", f.write("example.yaml", example)).want(t, 0, "ok")
	}

	manual := readAll(t, "../docs/configuration.md", "../docs/migrating.md")
	for _, setting := range decode[[]policy.Setting](t, f.cordon("config", "show", "--json").stdout) {
		if name := setting.Key[strings.LastIndexByte(setting.Key, '.')+1:]; !regexp.MustCompile("[.`]" + name + "[`:]").MatchString(manual) {
			t.Errorf("%s is not in the manual", setting.Key)
		}
	}
}

func TestDocsLinks(t *testing.T) {
	link, heading := regexp.MustCompile(`\]\(([^):#]*)(#[^)]*)?\)`), regexp.MustCompile(`(?m)^#+ (.*)`)
	code, punctuation := regexp.MustCompile("(?s)```.*?```"), regexp.MustCompile(`[^\w -]`)
	for _, page := range manualPages(t) {
		for _, found := range link.FindAllStringSubmatch(code.ReplaceAllString(readAll(t, "../"+page), ""), -1) {
			target := filepath.Join("..", filepath.Dir(page), cmp.Or(found[1], filepath.Base(page)))
			text, err := os.ReadFile(target)
			anchors := []string{""}
			for _, h := range heading.FindAllStringSubmatch(string(text), -1) {
				anchors = append(anchors, "#"+strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-"))
			}
			if err != nil || !slices.Contains(anchors, found[2]) {
				t.Errorf("%s: %s%s leads nowhere", page, found[1], found[2])
			}
		}
	}
}
