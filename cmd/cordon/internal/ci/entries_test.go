package ci

import (
	"slices"
	"strings"
	"testing"

	"github.com/cordon/cordon/policy"
)

var entryCases = []struct {
	text    string
	want    []entry
	mistake string
}{
	{"A=1\n\nB==2", []entry{{"A", "1"}, {"B", "=2"}}, ""},
	{" A = 1 \r\n", []entry{{" A ", " 1 \r"}}, ""},
	{"A=1<<E\n", []entry{{"A", "1<<E"}}, ""},
	{"A<<E=1\nx\nE=1\n", []entry{{"A", "x"}}, ""},
	{"A<<E\nE", []entry{{"A", ""}}, ""},
	{"A<<E\n\nE \nB=1\n\nE\nC=2", []entry{{"A", "\nE \nB=1\n"}, {"C", "2"}}, ""},
	{"A<<<E\nx\n<E\n", []entry{{"A", "x"}}, ""},
	{"\uFEFFA=\xff", []entry{{"A", "\uFFFD"}}, ""},
	{"A=1\nB\nC=3", []entry{{"A", "1"}}, "line 2 is neither"},
	{"<<E\nE", nil, "line 1 is neither"},
	{"A<<\n\n", nil, "line 1 is neither"},
	{"A<<E\nx\nE\r\n", nil, "delimiter of line 1"},
	{strings.Repeat("A=\n", maxEntries+1), slices.Repeat([]entry{{"A", ""}}, maxEntries), "limit of 1000"},
}

func TestParseEntries(t *testing.T) {
	for _, c := range entryCases {
		got, err := parseEntries(decode([]byte(c.text)))
		if !slices.Equal(got, c.want) || (err == nil) != (c.mistake == "") || err != nil && !strings.Contains(err.Error(), c.mistake) {
			t.Errorf("%.40q gave %.80q, %v; want %.80q, %q", c.text, got, err, c.want, c.mistake)
		}
	}
}

// FuzzFilterVariables checks that what is passed on parses to harmless entries of the
// original, also for a reader that takes CR for the end of a line.
func FuzzFilterVariables(f *testing.F) {
	for _, c := range entryCases[:len(entryCases)-1] {
		f.Add([]byte(c.text))
	}
	f.Add([]byte("A=1\rLD_PRELOAD=x\nB<<E\nE\r\nPATH=x\nE\nld_audit=x"))
	blocked := strings.Fields(knownBlockedEnv)
	f.Fuzz(func(t *testing.T, data []byte) {
		text := decode(data)
		original, _ := parseEntries(text)
		kept, _, _ := filterVariables(text, &rules{blocked: blocked})
		again, err := parseEntries(decode([]byte(kept)))
		if err != nil {
			t.Fatalf("%q: %v", kept, err)
		}
		for _, e := range again {
			if isBlockedEnv(e.name, blocked) || !isMadeOf(e.name, "_") || !slices.Contains(original, e) {
				t.Fatalf("%q became %q", data, e)
			}
		}
		lenient, err := parseEntries(strings.ReplaceAll(kept, "\r", "\n"))
		if err != nil || !slices.EqualFunc(again, lenient, func(a, b entry) bool { return a.name == b.name }) {
			t.Fatalf("%q can be read in two ways", kept)
		}
	})
}

func TestEveryVariableThatTheConfigurationReadsIsBlocked(t *testing.T) {
	kept := t.TempDir()
	t.Setenv("KEPT", kept)
	c, err := policy.LoadConfig(policy.Options{Profile: Profile, Environ: []string{
		"HOME=" + t.TempDir(), "CORDON_FILESYSTEM_READ_ONLY=${DATASETS}/a", "CORDON_ENVIRONMENT_INHERIT=OURS_*",
		"CORDON_STATE_DIR=$KEPT/state", "KEPT=" + kept,
	}})
	if err != nil {
		t.Fatal(err)
	}
	blocked := blockedEnv(c)
	for _, name := range []string{"DATASETS", "KEPT", "OURS_1", "GOPATH", "LC_ALL", "TZ", policy.APIKeyVariable} {
		if !isBlockedEnv(name, blocked) {
			t.Errorf("%s would be passed on", name)
		}
	}
	for _, name := range []string{"VERSION", "ARTIFACT_PATH", "GOOS", "GOAL", "IMAGE_TAG", "CITY"} {
		if isBlockedEnv(name, blocked) {
			t.Errorf("%s would be dropped", name)
		}
	}
}
