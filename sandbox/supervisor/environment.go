package supervisor

import "github.com/cordon/cordon/policy"

// WithEnvironment returns the caller with env in place of the policy's whole environment for commands. From now on the
// log redacts the secrets too. Unlike Request.Env, env is not vetted, so it must be the operator's.
//
// Deprecated: WithEnvironment is exported for cordon's own use, and is not part of the stable API.
func (s *Supervisor) WithEnvironment(c Caller, env policy.StepEnv, secrets []string) Caller {
	s.stores.Recorder.AddSecrets(secrets)
	c.call.Env = &env
	return c
}
