package sandbox

import "time"

// Usage returns the CPU time and the peak memory of a running job so far. ok is false if the job has no cgroup, or
// if its cgroup cannot be read, as after the job's end.
func (j *Job) Usage() (cpu time.Duration, peakMemory int64, ok bool) {
	if j.group == nil {
		return 0, 0, false
	}
	usage, err := j.group.Usage()
	return usage.CPU, usage.PeakMemory, err == nil
}
