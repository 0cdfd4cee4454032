package display

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/cordon/cordon/vet"
)

func TestLine(t *testing.T) {
	if got, want := Line("é \"a\"\n\x1b\xff\u009b\u202e"), `é "a"\n\x1b\xff\u009b\u202e`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func FuzzTextStaysText(f *testing.F) {
	f.Add("echo '\x1b]0;\u202e\xff'; git push -f\r\n\t" + strings.Repeat("漢", 200) + "; git reset --hard")
	f.Fuzz(func(t *testing.T, script string) {
		var report strings.Builder
		ReportView{File: script}.Print(&report, script, vet.Command(script))
		encoded, err := JSON(script, true)
		var decoded string
		if err != nil || json.Unmarshal(encoded, &decoded) != nil || utf8.ValidString(script) && decoded != script {
			t.Errorf("%q became %s (%v)", script, encoded, err)
		}
		shown := strings.ReplaceAll(report.String(), "\n", "") + string(encoded)
		if strings.ContainsFunc(shown, isInvisible) || !utf8.ValidString(shown) {
			t.Errorf("%q", shown)
		}
	})
}
