package supervisor

import "context"

// CheckSecrets gets the value of each configured secret, and returns the error of the first that has none. A command
// fails with the same error, so this is only for a server that wants to learn of it at its start.
func (s *Supervisor) CheckSecrets(ctx context.Context) error {
	return callerError(s.pipeline.CheckSecrets(ctx))
}
