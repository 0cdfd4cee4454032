package policy

import "github.com/cordon/cordon/vet"

// Vet adjusts the vetter, and says what its verdicts lead to.
type Vet struct {
	// Review is the answer to the verdicts review and unverified.
	Review   Action                  `json:"review" oneof:"allow ask deny"`
	Disable  []string                `json:"disable"`
	Severity map[string]vet.Severity `json:"severity" oneof:"info low medium high critical"`
	Rules    []Rule                  `json:"rules" merge:"add"`
	Allow    []Exemption             `json:"allow"`
	// Block is the answer to a finding of high severity. It is Deny if empty. A critical finding is always refused.
	Block Action `json:"block,omitzero" oneof:"allow ask deny"`
	// Decide is by_reach if a finding that can touch only the sandbox's own things is allowed, and paths are judged by
	// what is there. If empty, it is by_verdict in the strict profile, and by_reach in the others.
	Decide string `json:"decide,omitzero" oneof:"by_reach by_verdict"`
}

// A Rule is a vet.CustomRule as the configuration spells it.
type Rule struct {
	ID             string       `json:"id"`
	Program        string       `json:"program"`
	Args           []string     `json:"args"`
	Severity       vet.Severity `json:"severity" oneof:"info low medium high critical"`
	Description    string       `json:"description"`
	Recommendation string       `json:"recommendation"`
}

// An Exemption turns one rule off for one exact command.
type Exemption struct {
	Rule    string `json:"rule"`
	Command string `json:"command"`
}

// Vetter returns a vetter with the configured rules.
func (c *Config) Vetter() (*vet.Vetter, error) {
	opts := vet.Options{Disable: c.Vet.Disable, Severity: c.Vet.Severity}
	for _, rule := range c.Vet.Rules {
		opts.Custom = append(opts.Custom, vet.CustomRule(rule))
	}
	return vet.New(opts)
}

// Exempt returns the ids of the rules that vet.allow turns off for command.
func (c *Config) Exempt(command string) []string {
	var ids []string
	for _, e := range c.Vet.Allow {
		if e.Command == command {
			ids = append(ids, e.Rule)
		}
	}
	return ids
}

// ActionFor returns what a verdict leads to where there is no sandbox, as in a hook. A block is always refused there.
func (v Vet) ActionFor(verdict vet.Verdict) Action {
	switch verdict {
	case vet.Clean, vet.Caution:
		return Allow
	case vet.Review, vet.Unverified:
		return v.Review
	}
	return Deny
}
