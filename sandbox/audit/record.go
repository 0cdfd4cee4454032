// Package audit writes, reads and verifies cordon's log.
//
// The log is JSON Lines. Each record ends with an HMAC-SHA-256 of the bytes
// before it, and those include the HMAC of the record before. Without the key,
// no record can be changed, inserted, moved or removed from the middle unnoticed.
// The chain runs through the rotated files and ends in the live one.
//
// The stable API is [Log] and [Record] for writing, [Query] for reading and [Verify] for checking, with the types
// that they use, and so is the format of the records. Names that are marked as deprecated are not.
//
// No call waits without a limit for another process or for a flush. The calls that take no context give up after
// five seconds, with an error that names the obstacle. Plain reads and writes of the page cache are not interrupted.
package audit

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Version is the format of the records that this release writes.
const Version = 1

// An Event is what a record is about.
type Event string

// A command that runs has a Start and a Finish with one id. A refused one has only a Finish.
const (
	Start  Event = "start"
	Finish Event = "finish"
	// Job is input for a job, the end of the processes that a command left running, or the start of a session, or a kill.
	Job Event = "job"
	// Connection is a connection through the network gate, or a refused lookup. Its status is allowed or denied.
	Connection Event = "connection"
	// Stage has the statuses begun, unused, applying, applied, rolling_back, rolled_back, discarding, discarded,
	// expired and error.
	Stage Event = "stage"
	// Quarantine is a protected path that was moved aside (status success), could not be moved (error), or was
	// replaced during a command and left in place (replaced).
	Quarantine Event = "quarantine"
	// Protected is a change to protected paths that stays (status changed) or waits for a person (held). Or it is
	// a change to a private copy that reached the host (copied), did not (private, error), or was invalid (reset).
	// Or git's index has lost a held change (unstaged), or has content that a file was not allowed to get (overlooked).
	Protected Event = "protected"
	// Check and Vet are questions about a command, which run nothing.
	Check Event = "check"
	Vet   Event = "vet"
	// Approval has the statuses requested, approved, denied and revoked.
	Approval Event = "approval"
	// Token has the statuses created and revoked.
	Token Event = "token"
	// Reject is a request that was refused before it was looked at, as for a bad token.
	Reject Event = "reject"
	// Config is logging being turned on or off, a reload, or a check of the log after a failure.
	Config Event = "config"
	// Rotate opens every file but the first. The log writes it itself.
	Rotate Event = "rotate"
)

// A Record is one line of the log.
type Record struct {
	// Log.Append sets Version, Seq, Timestamp, Torn, Prev and MAC.
	Version   int       `json:"version"`
	Seq       uint64    `json:"seq"`
	Timestamp time.Time `json:"timestamp"`
	Event     Event     `json:"event"`

	ID        string `json:"id,omitempty"`
	User      string `json:"user"`
	Session   string `json:"session,omitempty"`
	Command   string `json:"command"`
	Directory string `json:"directory"`
	Status    string `json:"status"`
	// Tool names a file tool, or is "preview". Those have a Start and a Finish, like commands.
	Tool string `json:"tool,omitempty"`
	// JobID is the id of the job that went on after the command, was given input, or made the connection.
	JobID string `json:"job_id,omitempty"`
	// Path is where a quarantined or replaced file now lies, or the file of which commands have a private copy.
	// In an Exec record it is the program.
	Path string `json:"path,omitempty"`
	// ProtectedChanges lists the paths of a Protected record with the status changed, held or overlooked.
	ProtectedChanges []string `json:"protected_changes,omitempty"`
	Network          *Network `json:"network,omitempty"`
	// Changes is what the set ChangesID held after a command, or what an apply carried over.
	ChangesID string   `json:"changes_id,omitempty"`
	Changes   *Changes `json:"changes,omitempty"`
	// Remote is the address that a request came from.
	Remote string `json:"remote,omitempty"`
	// Unrecorded, in a Reject record, counts the user's refusals that came too fast for a record each.
	Unrecorded int64 `json:"unrecorded,omitempty"`

	Verdict string `json:"verdict,omitempty"`
	// Rules lists those that matched, and Exempt those that vet.allow turned off.
	Rules    []string `json:"rules,omitempty"`
	Exempt   []string `json:"exempt,omitempty"`
	Decision string   `json:"decision,omitempty"`
	// ApprovedBy says who turned an "ask" into a run.
	ApprovedBy string `json:"approved_by,omitempty"`
	ApprovalID string `json:"approval_id,omitempty"`
	PolicyHash string `json:"policy_hash,omitempty"`
	// Image is the reference of the image that the user's commands run in, and ImageDigest is what it led to.
	Image       string `json:"image,omitempty"`
	ImageDigest string `json:"image_digest,omitempty"`

	ExitCode   *int   `json:"exit_code,omitempty"`
	DurationMS int64  `json:"duration_ms,omitempty"`
	LimitHit   string `json:"limit_hit,omitempty"`
	Usage      *Usage `json:"usage,omitempty"`
	Execs      *Execs `json:"execs,omitempty"`
	Error      string `json:"error,omitempty"`
	// Output is a bounded sample of standard output, then of standard error.
	Output []string `json:"output,omitzero"`

	// KeptFrom, in a Rotate record, says that the records before this number were pruned.
	KeptFrom uint64 `json:"kept_from,omitempty"`

	// Torn is the SHA-256 of the bytes that a crash left between this record and the one before.
	Torn string `json:"torn,omitempty"`
	Prev string `json:"prev"`
	MAC  string `json:"mac,omitempty"`
}

// Network describes a Connection.
type Network struct {
	// Kind is connection, request, lookup, inbound, ssh_agent, or overflow for a record that holds only Unrecorded.
	Kind string `json:"kind"`
	Host string `json:"host"`
	Port uint16 `json:"port"`
	// Address is the one that was dialled or refused.
	Address       string `json:"address,omitempty"`
	Proxy         string `json:"proxy,omitempty"`
	BytesSent     int64  `json:"bytes_sent"`
	BytesReceived int64  `json:"bytes_received"`
	// Reason says why it was refused or cut short, and Claimed which other host the client named.
	Reason  string `json:"reason,omitempty"`
	Claimed string `json:"claimed,omitempty"`
	// These describe a request to a host that has a secret. Path has no query. Status is the one that the client got.
	// Secrets names those that were sent, with commas between them, or else the one that Reason concerns.
	Method  string `json:"method,omitempty"`
	Path    string `json:"path,omitempty"`
	Status  int    `json:"status,omitempty"`
	Secrets string `json:"secrets,omitempty"`
	// User and Key, which is a fingerprint, describe a login with the SSH agent.
	User string `json:"user,omitempty"`
	Key  string `json:"key,omitempty"`
	// Unrecorded counts the refusals before it that came too fast to be recorded.
	Unrecorded int64 `json:"unrecorded,omitempty"`
}

// Changes counts staged files.
type Changes struct {
	Added   int `json:"added"`
	Changed int `json:"changed"`
	Deleted int `json:"deleted"`
}

// Usage is what a command consumed.
type Usage struct {
	CPUMS           int64 `json:"cpu_ms"`
	PeakMemoryBytes int64 `json:"peak_memory_bytes"`
}

const (
	macOpen, macClose = `,"mac":"`, `"}`
	macSize           = len(macOpen) + 2*sha256.Size + len(macClose)
)

// seal returns the record's line, without the newline, and its MAC.
func seal(r Record, key []byte) (line []byte, mac string, err error) {
	r.MAC = ""
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(r); err != nil {
		return nil, "", err
	}
	signed := escapeInvisible(bytes.TrimSuffix(text.Bytes(), []byte("}\n")))
	mac = sign(signed, key)
	return append(signed, macOpen+mac+macClose...), mac, nil
}

// escapeInvisible escapes what JSON allows and a terminal would act on, such as
// C1 controls and changes of writing direction. Those occur only inside strings.
func escapeInvisible(text []byte) []byte {
	out := make([]byte, 0, len(text)+macSize+1)
	for _, r := range string(text) {
		if !unicode.IsControl(r) && (r < utf8.RuneSelf || !unicode.Is(unicode.Cf, r)) {
			out = utf8.AppendRune(out, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			out = fmt.Appendf(out, `\u%04x`, unit)
		}
	}
	return out
}

func sign(signed, key []byte) string {
	mac := hmac.New(sha256.New, key)
	mac.Write(signed)
	return hex.EncodeToString(mac.Sum(nil))
}

var errNotARecord = errors.New("not a record")

// parse reads a whole line, without its newline. It does not check the MAC.
func parse(line []byte) (Record, error) {
	var r Record
	if len(line) < macSize || json.Unmarshal(line, &r) != nil || r.Version == 0 ||
		string(line[len(line)-macSize:]) != macOpen+r.MAC+macClose {
		return r, errNotARecord
	}
	return r, nil
}
