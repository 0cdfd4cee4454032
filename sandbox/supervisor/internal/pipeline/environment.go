package pipeline

import "github.com/cordon/cordon/policy"

// policyWithEnv returns the principal's policy, with the call's environment if it has one.
func (r *request) policyWithEnv() *policy.Policy {
	if r.call.Env == nil {
		return r.principal.Policy
	}
	return r.principal.Policy.WithStepEnv(*r.call.Env)
}
