package cli

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

const momentForms = "a time (2026-01-31T09:00:00Z, '2026-01-31 09:00'), a date, or a duration ago (90m, 7d)"

// parseMoment returns the start and the end of what text names, which differ only for a date.
// Both are zero for no text. A time without a zone is in that of now.
func parseMoment(text string, now time.Time) (start, end time.Time, err error) {
	if text == "" {
		return start, end, nil
	}
	if day, err := time.ParseInLocation(time.DateOnly, text, now.Location()); err == nil {
		return day, day.AddDate(0, 0, 1), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04"} {
		if at, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), now.Location()); err == nil {
			return at, at, nil
		}
	}
	span := strings.TrimSuffix(text, " ago")
	if ago, err := time.ParseDuration(span); err == nil && ago >= 0 {
		return now.Add(-ago), now.Add(-ago), nil
	}
	if number, ok := strings.CutSuffix(span, "d"); ok {
		if days, err := strconv.ParseUint(number, 10, 16); err == nil {
			at := now.AddDate(0, 0, -int(days))
			return at, at, nil
		}
	}
	return start, end, fmt.Errorf("%q is not %s", text, momentForms)
}
