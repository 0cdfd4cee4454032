package seccomp

import (
	"strings"
	"testing"

	"github.com/cordon/cordon/profiles"
)

// What the filter does to each call is tested on the kernel, in test/.

func TestCompileRefusesAMistakeInTheLists(t *testing.T) {
	if _, err := Compile(profiles.Seccomp()); err != nil {
		t.Fatal(err)
	}
	// Skipping either would turn a denial into a permission.
	for _, typo := range [][2]string{{`"calls": ["ioctl"]`, `"calls": ["iotcl"]`}, {`"deny"`, `"denny"`}} {
		lists := strings.Replace(string(profiles.Seccomp()), typo[0], typo[1], 1)
		if _, err := Compile([]byte(lists)); err == nil {
			t.Errorf("%s was accepted", typo[1])
		}
	}
}

func TestNumbersAgreeWithLibseccomp(t *testing.T) {
	l, err := parseLists(profiles.Seccomp())
	if err != nil {
		t.Fatal(err)
	}
	compared := 0
	for name, number := range l.Numbers {
		if known, err := (&lists{}).resolve(name); err == nil && known >= 0 {
			compared++
			if int32(known) != number {
				t.Errorf("%s is %d, not %d", name, known, number)
			}
		}
		if uint32(number) > l.LastNumber {
			t.Errorf("%s lies above last_number, and would never reach its rule", name)
		}
	}
	if compared == 0 {
		t.Error("libseccomp knows none of them")
	}
}
