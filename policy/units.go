package policy

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// sizeUnits are the suffixes for 1024 to the power of 1, 2, 3 and 4.
const sizeUnits = "KMGT"

// A Size is a number of bytes. As text it may have a unit (256M, 1.5GiB; powers
// of 1024), or be a share of the machine's memory (50%).
type Size int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	digits := strings.ToUpper(strings.TrimSpace(string(text)))
	unit := 1.0
	if share, ok := strings.CutSuffix(digits, "%"); ok {
		var info unix.Sysinfo_t
		if err := unix.Sysinfo(&info); err != nil {
			return fmt.Errorf("reading the size of the machine's memory: %w", err)
		}
		digits, unit = share, float64(info.Totalram)*float64(info.Unit)/100
	} else {
		digits = strings.TrimSuffix(digits, "B")
		for i, letter := range sizeUnits {
			if number, ok := strings.CutSuffix(strings.TrimSuffix(digits, "I"), string(letter)); ok {
				digits, unit = number, math.Pow(1024, float64(i+1))
				break
			}
		}
	}
	bytes, ok := scale(digits, unit)
	if !ok {
		return fmt.Errorf("%q is not a size such as 256M, 2G or 50%%", text)
	}
	*s = Size(bytes)
	return nil
}

// scale multiplies a decimal number by unit. Zero means "no limit", so nothing else may round to it.
func scale(digits string, unit float64) (int64, bool) {
	n, err := strconv.ParseFloat(strings.TrimSpace(digits), 64)
	n *= unit
	return int64(n), err == nil && (n == 0 || n >= 1) && n < 1<<62
}

// MarshalText implements encoding.TextMarshaler.
func (s Size) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// String uses the largest unit that divides the size.
func (s Size) String() string {
	unit := ""
	for i := 0; i < len(sizeUnits) && s != 0 && s%1024 == 0; i++ {
		s, unit = s/1024, sizeUnits[i:i+1]
	}
	return strconv.FormatInt(int64(s), 10) + unit
}

// Rounded drops the odd bytes of a large size, such as a share of the machine's memory.
//
// Deprecated: Rounded is exported for cordon's own use, and is not part of the stable API.
func (s Size) Rounded() Size {
	const mebibyte = 1 << 20
	if s < 16*mebibyte {
		return s
	}
	return s / mebibyte * mebibyte
}

// A Duration is a time.Duration whose text may also be a number of seconds, or of days (30d).
type Duration time.Duration

// UnmarshalText implements encoding.TextUnmarshaler.
func (d *Duration) UnmarshalText(text []byte) error {
	if nanos, ok := scale(string(text), float64(time.Second)); ok {
		*d = Duration(nanos)
		return nil
	}
	if days, ok := strings.CutSuffix(strings.ToLower(string(text)), "d"); ok {
		if nanos, ok := scale(days, float64(24*time.Hour)); ok {
			*d = Duration(nanos)
			return nil
		}
	}
	parsed, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(string(text), " ", "")))
	if err != nil || parsed < 0 {
		return fmt.Errorf("%q is not a duration such as 30s, 5m or 1h", text)
	}
	*d = Duration(parsed)
	return nil
}

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

func (d Duration) String() string { return time.Duration(d).String() }
