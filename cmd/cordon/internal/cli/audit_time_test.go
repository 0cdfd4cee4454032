package cli

import (
	"testing"
	"time"
)

func TestParseMoment(t *testing.T) {
	now := time.Date(2026, 3, 10, 12, 0, 0, 0, time.FixedZone("", 2*60*60))
	for text, want := range map[string]string{
		"2026-01-31T09:00:00Z": "01-31 09:00 to 01-31 09:00",
		"2026-01-31 09:00":     "01-31 07:00 to 01-31 07:00",
		"2026-01-31":           "01-30 22:00 to 01-31 22:00",
		"90m":                  "03-10 08:30 to 03-10 08:30",
		"7d ago":               "03-03 10:00 to 03-03 10:00",
	} {
		start, end, err := parseMoment(text, now)
		if got := start.UTC().Format("01-02 15:04") + " to " + end.UTC().Format("01-02 15:04"); err != nil || got != want {
			t.Errorf("%s: got %s, want %s (%v)", text, got, want, err)
		}
	}
	for _, text := range []string{"soon", "-1h", "-1d", "7", "2026-13-01"} {
		if _, _, err := parseMoment(text, now); err == nil {
			t.Errorf("%s was accepted", text)
		}
	}
}
