package profiles

import (
	"strings"
	"testing"
)

func TestAppArmorAttachesToOneFile(t *testing.T) {
	if got := AppArmor("/opt/a b/*\"\n"); !strings.Contains(got, `profile cordon "/opt/a b/\x2a\x22\x0a" flags`) {
		t.Error(got)
	}
}
