package sandboxapi

import (
	"fmt"
	"syscall"
)

// This file has the messages of the service process.Process.

type processConfig struct {
	Program string            `json:"cmd"`
	Args    []string          `json:"args,omitempty"`
	Env     map[string]string `json:"envs,omitempty"`
	Dir     string            `json:"cwd,omitempty"`
}

type terminal struct {
	Size struct {
		Rows    uint16 `json:"rows"`
		Columns uint16 `json:"cols"`
	} `json:"size"`
}

type startRequest struct {
	Process  processConfig `json:"process"`
	Terminal *terminal     `json:"pty"`
	Tag      string        `json:"tag"`
	// Stdin is true if it is left out, as older SDKs do.
	Stdin *bool `json:"stdin"`
}

// A selection names a process by its pid or by its tag.
type selection struct {
	Process struct {
		PID int    `json:"pid"`
		Tag string `json:"tag"`
	} `json:"process"`
}

type inputRequest struct {
	selection
	Input struct {
		Stdin    []byte `json:"stdin"`
		Terminal []byte `json:"pty"`
	} `json:"input"`
}

type resizeRequest struct {
	selection
	Terminal *terminal `json:"pty"`
}

type signalRequest struct {
	selection
	Signal signal `json:"signal"`
}

// A signal is a value of the protocol's enum, which JSON gives by name or by number.
type signal syscall.Signal

func (s *signal) UnmarshalJSON(data []byte) error {
	switch string(data) {
	case `"SIGNAL_SIGTERM"`, "15":
		*s = signal(syscall.SIGTERM)
	case `"SIGNAL_SIGKILL"`, "9":
		*s = signal(syscall.SIGKILL)
	default:
		return fmt.Errorf("the signal %.40s is neither SIGNAL_SIGTERM nor SIGNAL_SIGKILL", data)
	}
	return nil
}

type processInfo struct {
	Config processConfig `json:"config"`
	PID    int           `json:"pid"`
	Tag    string        `json:"tag,omitempty"`
}

type processList struct {
	Processes []processInfo `json:"processes,omitempty"`
}

type eventMessage struct {
	Event event `json:"event"`
}

// An event has one of its fields set.
type event struct {
	Start     *startEvent `json:"start,omitempty"`
	Data      *dataEvent  `json:"data,omitempty"`
	End       *endEvent   `json:"end,omitempty"`
	KeepAlive *empty      `json:"keepalive,omitempty"`
}

type startEvent struct {
	PID int `json:"pid"`
}

// A dataEvent has one of its fields set.
type dataEvent struct {
	Stdout   []byte `json:"stdout,omitempty"`
	Stderr   []byte `json:"stderr,omitempty"`
	Terminal []byte `json:"pty,omitempty"`
}

type endEvent struct {
	ExitCode int `json:"exitCode"`
	// Exited is false if a signal ended the process.
	Exited bool   `json:"exited"`
	Status string `json:"status"`
	Error  string `json:"error,omitempty"`
}
