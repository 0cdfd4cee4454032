package redact

import (
	"math/rand/v2"
	"strings"
	"testing"
)

const cut = "\n[cordon: 123 bytes left out]\n"

// The samples are put together here so that no scanner takes this file for a leak.
var (
	alnum   = strings.Repeat("aB3x", 9)
	keyLine = strings.Repeat("MIIE+v/Q", 8)
	begin   = "-----BEGIN RSA " + "PRIVATE KEY-----"
	finish  = "-----END RSA " + "PRIVATE KEY-----"
)

// Each row is a text in which « and » enclose what is to be redacted.
func redactionRows() []string {
	rows := []string{
		"PASSWORD=«hunter2» ./deploy", "export DB_PASS='«hunter2»'; ls", `GITHUB_TOKEN="«abc»" gh pr list`,
		"AWS_SECRET_ACCESS_KEY=«wJal/K7MD+bPx=»", "aws_secret_access_key = «wJal/K7MD»",
		"//registry.example/:_authToken=«abc»",
		`{"user":"ann","password":"«a,b»","apiKey": "«k»"}`, `{\"client_secret\": \"«abc»\"}`,
		"db:\n  password: «hunter2»\n  port: 5",
		`curl --data='{"token": "«abc»"}' x`, "curl 'https://x/?access_token=«abc»&page=2'",
		`curl -H "X-Api-Key: «abc»" x`,
		`curl -H 'Authorization: Bearer «abc.def»' x`, "> authorization: Basic «YTpi»\r\n",
		`wget --header="Authorization: «abc»" x`,
		"Authorization:Bearer «abc»", "login --password «hunter2» --verbose",
		"tool --api-key='«abc»' --token \"«def»\" x",
		"psql postgres://ann:«p@ss»@db:5432/x", "redis://:«abc»@host",

		begin + "\n«" + keyLine + "»\n«" + keyLine + "»\n«AbC=»\n" + finish + "\nnext",
		`"` + begin + `\n«` + keyLine + `»\n«AbC=»\n` + finish + `\n"`,
		"1\t" + begin + "\n2\t«" + keyLine + "»\n", "«" + keyLine + "»\n«AbC=»\n" + finish,
		begin + "\n«" + keyLine + "»\n«MII»" + cut + "the end", "a start" + cut + "«v/Q»\n«AbC=»\n" + finish,
		"x «ghp_aB»" + cut,

		"a «s3cret; value» b«s3cret; value»", "  «first line»\n> «second line»", "«first line\nab\nsecond line»",
		"a «s3cret;»" + cut + "«; value» b", "«first li»" + cut + "«ond line»",

		// What a command does stays in sight.
		"TOKEN=$(cat f)", "TOKEN=`cat f`", `TOKEN="«a»$(reboot)"`, "TOKEN=«a»;reboot", "TOKEN=«a»&&reboot",
		"TOKEN=«a»|sh", "TOKEN=«a»>f",
		"TOKEN= reboot", "TOKEN=basic reboot", `TOKEN="«a» b c"`, "x --token\nreboot", "x --token «a»{b,c}",
		"x --token $T", "x --token <(reboot)",
		"X=token: reboot", `X="token": "reboot"`, "> token: reboot", "> --token reboot", "X=--token reboot",
		"TOKEN=/sbin/reboot; $TOKEN",
		"http://a:$(reboot)@b", "http://a:b;reboot;@c", ": " + begin + "\nrm -rf x\nreboot\n: " + finish,
		"rm -rf /home/ann/projects/cordon/sandbox/audit/testdata # " + finish,

		// These only look like secrets.
		"", "tiny", "PWD=/src", "--- PASS: TestX", "max_tokens=5", "if token == x", "token := next()", "${TOKEN:-x}",
		`{"secret": false}`,
		"cat: /etc/passwd: denied", "login --password-stdin x", "psql --no-password db", "x --token --help",
		"http://host:80/a@b",
		"task-runner-for-the-nightly-build-of-everything", "cordon_state_dir", "npm_config_cache", keyLine,
		"a" + cut + "b",
		"-----BEGIN CERTIFICATE-----\n" + keyLine + "\n-----END CERTIFICATE-----",
	}
	for _, token := range []string{
		"cordon_" + strings.Repeat("ab27", 13), "ghp_" + alnum, "ghs_" + alnum, "github_pat_11_" + alnum,
		"glpat-" + alnum,
		"AKIA" + strings.Repeat("A7", 8), "xoxb-12-34-" + alnum, "sk-" + alnum, "sk-proj-" + alnum,
		"sk-ant-api03-" + alnum,
		"npm_" + alnum, "AIza" + alnum[:35], "ya29." + alnum, "eyJ" + alnum + ".eyJ" + alnum + "." + alnum,
	} {
		rows = append(rows, "use «"+token+"»; ls", `\n«`+token+`»"`)
	}
	return rows
}

var unmark = strings.NewReplacer("«", "", "»", "")

func TestRedact(t *testing.T) {
	redactor := New([]string{"", "tiny", "s3cret; value", "first line\nab\nsecond line\n"})
	for _, row := range redactionRows() {
		want, rest := "", row
		for rest != "" {
			plain, secret, found := strings.Cut(rest, "«")
			if want += plain; found {
				want += redacted
			}
			_, rest, _ = strings.Cut(secret, "»")
		}
		if got := redactor.Redact(unmark.Replace(row)); got != want {
			t.Errorf("%q\n got %q\nwant %q", row, got, want)
		}
	}
}

func TestRedactAtEveryCut(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	secret := make([]byte, 100)
	for i := range secret {
		secret[i] = "FHJQUWXZ"[random.IntN(8)]
	}
	body := string(secret)
	for text, redactor := range map[string]*Redactor{
		"a " + body + " b": New([]string{body}),
		begin + "\n" + body[:64] + "\n" + body[64:] + "\n" + finish: New(nil),
	} {
		for at := range len(text) {
			for _, shortened := range []string{text[:at] + cut + "end", "start" + cut + text[at:]} {
				got := redactor.Redact(shortened)
				for i := range len(body) - minPiece + 1 {
					if strings.Contains(got, body[i:i+minPiece]) {
						t.Fatalf("%q became %q", shortened, got)
					}
				}
			}
		}
	}
}

var ordinaryText = strings.Repeat(
	"ok  \texample.com/pkg/task-list\t0.012s --count=1 at 12:30, see https://example.com/a?b=c\n", 750)

func TestRedactCopiesNothingWithoutASecret(t *testing.T) {
	redactor := New([]string{"s3cret; value"})
	if allocs := testing.AllocsPerRun(3, func() { redactor.Redact(ordinaryText) }); allocs > 0 {
		t.Errorf("%v allocations", allocs)
	}
}

// Each text repeats what one of the searches looks for. A search that is not linear takes minutes on its text.
func BenchmarkRedactHostileText(b *testing.B) {
	redactor := New([]string{"s3cret; value"})
	for _, unit := range []string{
		"token=", "token=./", "token: ", "--", "-", " ", "=", "eyJ", "sk-", "sk-ant-", "cordon_", "://", "://a:",
		"PRIVATE KEY ", begin, finish, cut, cutOpen, `\n`, "s3cret", " --token", `'token':`,
	} {
		b.Run(unit, func(b *testing.B) {
			text := begin + strings.Repeat(unit, 1<<20/len(unit))
			b.SetBytes(int64(len(text)))
			for b.Loop() {
				redactor.Redact(text)
			}
		})
	}
}

func FuzzRedact(f *testing.F) {
	for _, row := range redactionRows() {
		f.Add(unmark.Replace(row), "s3cret")
	}
	syntax := func(text string) (kept []byte) {
		for _, c := range []byte(text) {
			if strings.IndexByte(" \t\n\"'\\$`;&|<>(){}", c) >= 0 {
				kept = append(kept, c)
			}
		}
		return kept
	}
	f.Fuzz(func(t *testing.T, text, secret string) {
		if got := New(nil).Redact(text); string(syntax(got)) != string(syntax(text)) {
			t.Errorf("%q lost shell syntax: %q", text, got)
		}
		// The frame keeps the secret from being made anew of the word that replaces it.
		secret = "<#" + strings.Map(func(r rune) rune {
			if strings.ContainsRune("[]#", r) {
				return -1
			}
			return r
		}, secret) + "-- #>"
		if got := New([]string{secret}).Redact(text + secret + text); strings.Contains(got, secret) {
			t.Errorf("%q is still in %q", secret, got)
		}
	})
}

func BenchmarkRedact(b *testing.B) {
	redactor := New([]string{"s3cret; value", alnum})
	b.SetBytes(int64(len(ordinaryText)))
	for b.Loop() {
		redactor.Redact(ordinaryText)
	}
}
