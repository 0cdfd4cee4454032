package control

import "github.com/cordon/cordon/policy"

// A Step is what a step of a CI job brings to the job's session.
type Step struct {
	Env policy.StepEnv
	// Secrets has the values to keep out of the log.
	Secrets []string
}

type wireStep struct {
	Env     []rawString `json:"env"`
	Named   []rawString `json:"named,omitempty"`
	Path    []rawString `json:"path,omitempty"`
	Secrets []rawString `json:"secrets,omitempty"`
}

func (s *Step) encode() *wireStep {
	if s == nil {
		return nil
	}
	raw := convertStrings[rawString, string]
	return &wireStep{raw(s.Env.Env), raw(s.Env.Named), raw(s.Env.Path), raw(s.Secrets)}
}

func (s *wireStep) decode() *Step {
	if s == nil {
		return nil
	}
	plain := convertStrings[string, rawString]
	return &Step{policy.StepEnv{Env: plain(s.Env), Named: plain(s.Named), Path: plain(s.Path)}, plain(s.Secrets)}
}
