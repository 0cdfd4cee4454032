package control

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

// version changes whenever a request gains a field or a frame changes its meaning. A session can outlive an upgrade.
const version = 1

// maxStrings bounds a command's arguments and variables together.
const maxStrings = 1 << 18

type operation string

const (
	opRun    operation = "run"
	opScript operation = "script"
	opStatus operation = "status"
	opKill   operation = "kill"
	opStop   operation = "stop"
)

type request struct {
	Version int       `json:"version"`
	Op      operation `json:"op"`
	// Command goes with opRun, Path with opScript, and Job and By with opKill.
	Command *wireCommand `json:"command,omitempty"`
	Path    rawString    `json:"path,omitempty"`
	Job     string       `json:"job,omitempty"`
	By      string       `json:"by,omitempty"`
}

// A reply has an Error, or else the fields of its request's operation.
type reply struct {
	Error  *supervisor.Error  `json:"error,omitempty"`
	Result *supervisor.Result `json:"result,omitempty"`
	// Consumed is how much of a file on standard input the command has read, if that is known.
	Consumed *int64    `json:"consumed,omitempty"`
	Status   Status    `json:"status,omitzero"`
	Path     rawString `json:"path,omitempty"`
	Prelude  string    `json:"prelude,omitempty"`
}

// A rawString travels as base64. A JSON string would lose the bytes that are not UTF-8, and change what runs.
type rawString string

func (s rawString) MarshalText() ([]byte, error) {
	return base64.StdEncoding.AppendEncode(nil, []byte(s)), nil
}

func (s *rawString) UnmarshalText(text []byte) error {
	decoded, err := base64.StdEncoding.AppendDecode(nil, text)
	*s = rawString(decoded)
	return err
}

// convertStrings returns nil for an empty list.
func convertStrings[To, From ~string](from []From) (to []To) {
	for _, s := range from {
		to = append(to, To(s))
	}
	return to
}

// A wireCommand is the part of a supervisor.Request that a client sends, with its Claims and a description of its
// streams.
type wireCommand struct {
	Argv     []rawString   `json:"argv,omitempty"`
	Script   rawString     `json:"script,omitempty"`
	Dir      rawString     `json:"dir,omitempty"`
	Cwd      rawString     `json:"cwd,omitempty"`
	Env      []rawString   `json:"env,omitempty"`
	Timeout  time.Duration `json:"timeout,omitempty"`
	Token    string        `json:"token,omitempty"`
	Approved bool          `json:"approved,omitempty"`
	Step     *wireStep     `json:"step,omitempty"`

	// These say which streams the client relays. An output that it does not relay is returned in the result.
	Stdin       bool          `json:"stdin,omitempty"`
	StdinIsFile bool          `json:"stdin_is_file,omitempty"`
	Stdout      bool          `json:"stdout,omitempty"`
	Stderr      bool          `json:"stderr,omitempty"`
	MergeOutput bool          `json:"merge_output,omitempty"`
	Terminal    *wireTerminal `json:"terminal,omitempty"`
	CanAsk      bool          `json:"can_ask,omitempty"`
}

type wireTerminal struct {
	Size  supervisor.WindowSize `json:"size"`
	Modes *unix.Termios         `json:"modes,omitempty"`
}

type question struct {
	Approval     supervisor.Approval `json:"approval"`
	PreviewError string              `json:"preview_error,omitempty"`
}

type answer struct {
	Choice supervisor.Choice `json:"choice"`
	By     string            `json:"by"`
}

// A Status describes a cordon process.
type Status struct {
	Workspace string                  `json:"workspace"`
	Started   time.Time               `json:"started"`
	Jobs      []supervisor.RunningJob `json:"jobs"`
}

// decodeRequest refuses a field that it does not know, since ignoring one could run a command with more than was asked.
func decodeRequest(payload []byte) (request, error) {
	var versioned struct {
		Version int `json:"version"`
	}
	if err := json.Unmarshal(payload, &versioned); err != nil {
		return request{}, fmt.Errorf("%w: its request is not a JSON object with a version", errProtocol)
	}
	if versioned.Version != version {
		return request{}, fmt.Errorf("the running cordon speaks version %d of the control protocol, and this one "+
			"version %d; use the program that started it", version, versioned.Version)
	}
	var r request
	decoder := json.NewDecoder(bytes.NewReader(payload))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&r); err != nil {
		return request{}, fmt.Errorf("%w: %.200s", errProtocol, err.Error())
	}
	if (r.Op == opRun) != (r.Command != nil) {
		return request{}, fmt.Errorf("%w: a command goes with the operation %q, and no other", errProtocol, opRun)
	}
	if r.Command != nil && len(r.Command.Argv)+len(r.Command.Env) > maxStrings {
		return request{}, fmt.Errorf("a command may have up to %d arguments and variables", maxStrings)
	}
	return r, nil
}

// FailedResult returns the result of a request for which no supervisor has given one.
func FailedResult(request supervisor.Request, failure *supervisor.Error) supervisor.Result {
	return supervisor.Result{
		ID: NewID(), Status: supervisor.StatusError, ExitCode: -1, Error: failure,
		Command: policy.Request{Argv: request.Argv, Script: request.Script}.Command(),
	}
}

func newError(kind supervisor.ErrorKind, format string, args ...any) *supervisor.Error {
	return &supervisor.Error{Code: supervisor.CodeExecution, Kind: kind, Message: fmt.Sprintf(format, args...)}
}
