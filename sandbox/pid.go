package sandbox

// PID returns the pid of the job's main process, as the sandbox's own processes see it.
//
// Deprecated: PID is exported for cordon's own use, and is not part of the stable API.
func (j *Job) PID() int {
	// Start returns without an answer only if its context has ended.
	if !j.answer.hasArrived() {
		return 0
	}
	return int(j.answer.event.Code)
}

// Gone returns a channel that is closed when the sandbox's pid 1 has ended, and all its processes with it.
//
// Deprecated: Gone is exported for cordon's own use, and is not part of the stable API.
func (s *Sandbox) Gone() <-chan struct{} { return s.gone }
