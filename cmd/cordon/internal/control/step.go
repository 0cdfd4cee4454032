package control

// A Step is what a step of a CI job brings to the job's session.
type Step struct {
	// Env is the command's whole environment, and Secrets has the values to keep out of the log.
	Env, Secrets []string
}

type wireStep struct {
	Env     []rawString `json:"env"`
	Secrets []rawString `json:"secrets,omitempty"`
}

func (s *Step) encode() *wireStep {
	if s == nil {
		return nil
	}
	return &wireStep{convertStrings[rawString](s.Env), convertStrings[rawString](s.Secrets)}
}

func (s *wireStep) decode() *Step {
	if s == nil {
		return nil
	}
	return &Step{convertStrings[string](s.Env), convertStrings[string](s.Secrets)}
}
