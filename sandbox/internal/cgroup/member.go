package cgroup

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// A Membership lists the cgroups of one thread.
type Membership string

// MembershipOf returns the cgroups of a thread.
func MembershipOf(tid int) (Membership, error) {
	text, err := os.ReadFile("/proc/" + strconv.Itoa(tid) + "/cgroup")
	return Membership(text), err
}

// Includes reports whether the thread is in the job's cgroup. The thread must be one of the job's sandbox, since only
// the names of the job and of the sandbox are compared.
func (m Membership) Includes(job Job) bool {
	var path string
	switch job := job.(type) {
	case *v1Job:
		path = job.sub
	case *v2Job:
		path = job.dir
	default:
		return false
	}
	return strings.Contains(string(m), "/"+filepath.Base(filepath.Dir(path))+"/"+filepath.Base(path)+"\n")
}
