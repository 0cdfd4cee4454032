package gitsettings

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/sandbox/internal/gitrepo"
)

func TestHostHasEverySettingWithItsFile(t *testing.T) {
	f := newFixture(t, map[string]string{
		"home/.gitconfig": "[a]k=1\n[includeIf \"onbranch:never\"]path=git/one\n[include]path=absent\n[a]k=4\n",
		"home/git/one":    "[a]k=2\n[include]path=two\npath=~/.gitconfig\n",
		"home/git/two":    "[a]k=3\n[include]path=../git/one\n",
	})
	p, _ := f.load()
	settings, err := Host(p)
	f.check(err)
	var got []string
	for _, s := range settings {
		if s.Name() == "a.k" {
			got = append(got, s.Value+strings.TrimPrefix(s.File, p.Home))
		}
	}
	if !slices.Equal(got, []string{"1/.gitconfig", "2/git/one", "3/git/two", "4/.gitconfig"}) {
		t.Error(got)
	}
}

func TestHostRefusesWhatItCannotParse(t *testing.T) {
	p, _ := newFixture(t, map[string]string{"home/.gitconfig": "[include]path=bad", "home/bad": "[a]\n[b"}).load()
	if _, err := Host(p); !errors.Is(err, gitrepo.ErrSyntax) || !strings.Contains(err.Error(), "home/bad, line 2") {
		t.Error(err)
	}
}
