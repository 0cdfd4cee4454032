package supervisor

import (
	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox"
	"github.com/cordon/cordon/sandbox/supervisor/internal/pipeline"
	"github.com/cordon/cordon/vet"
)

// An Explanation says what Run would do with a request.
type Explanation struct {
	Command  string        `json:"command"`
	Cwd      string        `json:"cwd"`
	Decision policy.Action `json:"decision"`
	Reason   string        `json:"reason,omitempty"`
	Hints    []string      `json:"hints,omitempty"`
	Needs    []policy.Need `json:"needs,omitempty"`
	// Code is that of the Error which Run would give, or 0.
	Code int `json:"code,omitempty"`

	Vet vet.Report `json:"vet"`
	// Rulings explains the answer to each finding of medium severity or more.
	Rulings []policy.Ruling `json:"rulings,omitempty"`
	Class   policy.Class    `json:"class"`
	Uses    []policy.Use    `json:"uses,omitempty"`

	Profile string `json:"profile"`
	// Image is the reference of the image that would be the root, if any.
	Image  string          `json:"image,omitempty"`
	Mounts []sandbox.Mount `json:"mounts"`
	// Staged says that the writable mounts would be overlays.
	Staged bool `json:"staged,omitempty"`
	// Hosts lists what the command may connect to, except for DeniedHosts.
	Hosts       []string       `json:"hosts,omitempty"`
	DeniedHosts []string       `json:"denied_hosts,omitempty"`
	Published   []string       `json:"published,omitempty"`
	Limits      sandbox.Limits `json:"limits"`
	TimeoutMS   int64          `json:"timeout_ms"`
}

func newExplanation(e pipeline.Explanation) Explanation {
	if e.Policy == nil {
		return Explanation{}
	}
	config := e.Policy.Config
	// A program that reads the deprecated field must still find it set.
	for i, m := range e.Mounts {
		e.Mounts[i].AsOwner = m.IDMapped //nolint:staticcheck // See above.
	}
	var image string
	if e.Policy.Image != nil {
		image = e.Policy.Image.Reference
	}
	return Explanation{
		Command: e.Command, Cwd: e.Cwd, Code: e.Code,
		Decision: e.Action, Reason: e.Reason, Hints: e.Hints, Needs: e.Needs, Vet: e.Report, Class: e.Class, Uses: e.Uses,
		Rulings: e.Rulings,
		Profile: config.Profile, Image: image, Mounts: e.Mounts, Staged: config.Stage.Enabled,
		Hosts: e.Hosts, DeniedHosts: config.Network.Deny, Published: config.Network.Publish,
		Limits: e.Limits, TimeoutMS: e.Timeout.Milliseconds(),
	}
}
