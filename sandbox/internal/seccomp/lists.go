package seccomp

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"strconv"

	seccomp "github.com/seccomp/libseccomp-golang"
)

// lists is the layout of profiles/seccomp.json.
type lists struct {
	Version int `json:"version"`
	// Allow is the allow-list. Any other call fails with EPERM.
	Allow []rule `json:"allow"`
	// Deny refuses allowed calls when they have certain arguments.
	Deny []rule `json:"deny"`
	// Absent calls fail with ENOSYS, which makes callers try an older call.
	Absent []rule `json:"absent"`
	// Jobs holds the rules that apply to jobs, and not to pid 1.
	Jobs jobLists `json:"jobs"`
	// Image holds more rules for root's jobs in a writable image.
	Image imageLists `json:"image"`
	// Numbers names calls that the installed libseccomp may not know. From 424
	// on, a call has the same number on every architecture that we build for.
	Numbers map[string]int32 `json:"numbers"`
	// LastNumber is the newest call that was considered when the lists were written.
	LastNumber uint32 `json:"last_number"`
}

// jobLists narrows the allowed calls. The calls of Guarded, ACLs and Owners wait for an answer from pid 1.
type jobLists struct {
	Deny   []rule `json:"deny"`
	Absent []rule `json:"absent"`
	// Guarded calls fail with EPERM where pid 1 cannot have a listener.
	Guarded []rule `json:"guarded"`
	// The calls of ACLs and Owners are safe, and go to the kernel where pid 1 cannot have a listener.
	ACLs   []rule `json:"acls"`
	Owners []rule `json:"owners"`
}

type rule struct {
	Why   string   `json:"why"`
	Calls []string `json:"calls"`
	// When holds alternatives; all the tests of one alternative must pass.
	When [][]test `json:"when"`
}

// A test passes when the argument is one of Is, has one of the bits in Has, or differs from Not.
type test struct {
	Arg uint     `json:"arg"`
	Is  []number `json:"is"`
	Has []number `json:"has"`
	Not *number  `json:"not"`
	// Mask, unless it is 0, selects the bits that are compared with Is.
	Mask number `json:"mask"`
}

// A number is written as a string so that flags and modes keep their usual base.
type number uint64

func (n *number) UnmarshalText(text []byte) error {
	value, err := strconv.ParseUint(string(text), 0, 64)
	*n = number(value)
	return err
}

func parseLists(data []byte) (*lists, error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	var l lists
	if err := decoder.Decode(&l); err != nil {
		return nil, fmt.Errorf("reading the system call lists: %w", err)
	}
	return &l, nil
}

func (l *lists) resolve(name string) (seccomp.ScmpSyscall, error) {
	if n, ok := l.Numbers[name]; ok {
		return seccomp.ScmpSyscall(n), nil
	}
	call, err := seccomp.GetSyscallFromName(name)
	if err != nil {
		return 0, fmt.Errorf("system call %q: %w", name, err)
	}
	return call, nil
}

// conditionSets expands the rule into the form that libseccomp takes: alternatives, each a list of
// conditions that must all hold.
func (r rule) conditionSets(denying bool) [][]seccomp.ScmpCondition {
	if len(r.When) == 0 {
		return [][]seccomp.ScmpCondition{nil}
	}
	var all [][]seccomp.ScmpCondition
	for _, alternative := range r.When {
		sets := [][]seccomp.ScmpCondition{nil}
		for _, t := range alternative {
			var longer [][]seccomp.ScmpCondition
			for _, set := range sets {
				for _, c := range t.conditions(denying) {
					longer = append(longer, append([]seccomp.ScmpCondition{c}, set...))
				}
			}
			sets = longer
		}
		all = append(all, sets...)
	}
	return all
}

func (t test) conditions(denying bool) []seccomp.ScmpCondition {
	masked := func(mask, value uint64) seccomp.ScmpCondition {
		return seccomp.ScmpCondition{Argument: t.Arg, Op: seccomp.CompareMaskedEqual, Operand1: mask, Operand2: value}
	}
	// The kernel drops the upper half of an int argument, so a denial that
	// compared all 64 bits could be bypassed by setting one of the upper bits.
	width := uint64(math.MaxUint64)
	if denying {
		width = math.MaxUint32
	}
	if t.Mask != 0 {
		width = uint64(t.Mask)
	}
	var conditions []seccomp.ScmpCondition
	if t.Not != nil {
		differs := seccomp.ScmpCondition{Argument: t.Arg, Op: seccomp.CompareNotEqual, Operand1: uint64(*t.Not)}
		conditions = append(conditions, differs)
	}
	for _, value := range t.Is {
		conditions = append(conditions, masked(width, uint64(value)))
	}
	for _, bits := range t.Has {
		conditions = append(conditions, masked(uint64(bits), uint64(bits)))
	}
	return conditions
}
