package hint

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/egress"
	"github.com/cordon/cordon/sandbox/internal/egress/decrypt"
)

// These kinds concern secrets.
const (
	RequestRefused Kind = "request_refused"
	SecretInReply  Kind = "secret_in_reply"
	SecretNotSent  Kind = "secret_not_sent"
	SecretInText   Kind = "secret_in_text"
)

// maxShownPath keeps a hint short. The log has more of the path.
const maxShownPath = 200

const trustTheCA = "That host has a secret, so it shows a certificate from the session's own CA. " +
	"Let the client trust the file that $SSL_CERT_FILE names."

// secretHint explains an event at a host that has a secret. It returns noHint if the event has nothing to do with that.
func secretHint(e egress.Event) Hint {
	target := Target(e)
	h := Hint{Kind: RequestRefused, Host: target, Setting: "secrets"}
	refused := fmt.Sprintf("The gate answered %s %s%.*s with %d: %s.",
		e.Method, target, maxShownPath, e.Path, e.Status, e.Detail)
	switch decrypt.Cause(e.Reason) {
	case decrypt.NoRule:
		h.Text = refused + " The operator can add a rule to that secret's allow list."
	case decrypt.OtherHost:
		h.Flag = "--secret " + e.Secrets + "@" + target
		h.Text = refused + " The operator can add the host with " + h.Flag + ", or in that secret's hosts."
	case decrypt.PlainHTTP:
		h.Text = refused + " Use https, or the operator can set plain_http for that secret."
	case decrypt.Unverified:
		h.Text = refused + " The operator can name a private CA in SSL_CERT_FILE, in cordon's own environment."
	case decrypt.Handshake:
		h.Text = fmt.Sprintf("A client broke off TLS with %s (%s). %s", target, e.Detail, trustTheCA)
	case decrypt.Echoed:
		h.Kind = SecretInReply
		h.Text = fmt.Sprintf("A response from %s had the value of %s. The command got the placeholder in its place, "+
			"or an error if the body could not be changed.", target, e.Secrets)
	default:
		if e.Kind != egress.Request {
			return noHint
		}
		h.Text = refused
	}
	return h
}

var failedLogin = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)\b(E?401|unauthori[sz]ed|bad credentials|authentication[ _](failed|error))\b`)
})

// Unsent says where a job may have needed a secret that the gate did not send.
type Unsent struct {
	// Undecrypted lists hosts with no secret that the job connected to, as --secret would take them.
	Undecrypted []string
	// Unauthorized is a host with a secret, whose last 401 was for a request that had no placeholder in a header.
	Unauthorized string
	// Unasked is the host with a secret that the job connected to last, if no request has followed.
	Unasked string
}

// UntrustedCA explains a failure over a certificate, unless the facts have a hint about that already. The gate cannot
// be relied on for one: some clients leave without an alert, and a job may end before the gate has read its alert.
func UntrustedCA(facts Facts, u Unsent, out string) []Hint {
	isExplained := slices.ContainsFunc(facts.Network, func(h Hint) bool { return strings.HasSuffix(h.Text, trustTheCA) })
	if u.Unasked == "" || facts.Exit.Code == 0 || isExplained || !strings.Contains(strings.ToLower(out), "certific") {
		return nil
	}
	return []Hint{{Kind: RequestRefused, Host: u.Unasked, Setting: "secrets",
		Text: "A client connected to " + u.Unasked + ", and sent no request. " + trustTheCA}}
}

// UnsentSecrets explains a failure to log in that comes from where the placeholder was sent. Without it the caller
// would see only a 401, and take the secret for wrong. out is the job's output.
func UnsentSecrets(p *policy.Policy, u Unsent, out string, failed bool) []Hint {
	if u.Unauthorized == "" && u.Undecrypted == nil {
		return nil
	}
	isUnauthorized := failedLogin().MatchString(out)
	var names []string
	for _, s := range p.Config.Secrets {
		names = append(names, "$"+s.Name)
	}
	which := strings.Join(names, " or ")

	var hints []Hint
	if u.Unauthorized != "" && (failed || isUnauthorized) {
		hints = append(hints, Hint{Kind: SecretNotSent, Host: u.Unauthorized, Text: fmt.Sprintf(
			"%s answered 401 to a request that got no secret. The placeholder in %s is replaced only in a header, such "+
				"as Authorization, and never in a URL or a body.", u.Unauthorized, which)})
	}
	if u.Undecrypted != nil && isUnauthorized {
		flag := "--secret " + p.Config.Secrets[0].Name + "@" + u.Undecrypted[0]
		hints = append(hints, Hint{Kind: SecretNotSent, Host: u.Undecrypted[0], Flag: flag, Setting: "secrets",
			Text: fmt.Sprintf("No secret is for %s, so %s stays a useless placeholder there. If it is needed there, "+
				"the operator can add the host, as with %s.", strings.Join(u.Undecrypted, " or "), which, flag)})
	}
	return hints
}

// SecretsInText warns that the text of a command has the values of the named secrets.
func SecretsInText(names []string) (hints []Hint) {
	for _, name := range names {
		hints = append(hints, Hint{Kind: SecretInText, Text: fmt.Sprintf("The command's own text has the real value of "+
			"%s, so the sandbox has seen it. Put $%[1]s in single quotes, so that your shell leaves it alone.", name)})
	}
	return hints
}
