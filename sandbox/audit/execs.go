package audit

// Exec is a program that a job executed. Its ID and JobID are those of the job's command. The status is executed, or
// uncertain with an Error that says what is unknown. It is evidence, which a hostile job can falsify.
const Exec Event = "exec"

// Execs counts the programs that a job has executed, under audit.execs.
type Execs struct {
	Count int64 `json:"count"`
	// Unrecorded counts those that have no record, because of a bound or a failure of the log.
	Unrecorded int64 `json:"unrecorded"`
	// Uncertain counts those of which something could not be read.
	Uncertain int64 `json:"uncertain,omitempty"`
	// Unavailable, if set, says why no exec could be seen at all.
	Unavailable string `json:"unavailable,omitempty"`
}
