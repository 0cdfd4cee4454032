package hint

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/cordon/cordon/policy"
)

// NoCredentials says that git or ssh could not log in, since the host's tokens and keys are not in the sandbox.
const NoCredentials Kind = "no_credentials"

// These are git's and OpenSSH's words, in lower case. Git's are for having no credentials, and not for wrong ones.
var (
	gitLoginPhrases   = []string{"could not read username for '", "could not read password for '"}
	credentialPhrases = append([]string{sshLoginPhrase, hostKeyPhrase}, gitLoginPhrases...)

	// Only these characters of the command's output get into a flag.
	gitLoginURL = lazyRegexp(`for 'https?://(?:[^/' ]*@)?([a-z0-9_.-]+|\[[0-9a-f:]+\])(:\d{1,5})?['/]`)
	sshLogin    = lazyRegexp(`@([a-z0-9_.:-]+): permission denied \([a-z,-]*publickey`)
)

const sshLoginPhrase, hostKeyPhrase = "permission denied (", "host key verification failed"

// credentialsHint says nothing of a host that has a secret or the agent: there the login is the server's to refuse.
func (d *diagnosis) credentialsHint(line errorLine) Hint {
	text := strings.ToLower(line.text)
	if url := gitLoginURL().FindStringSubmatch(text); url != nil && line.says(gitLoginPhrases...) {
		return d.gitLoginHint(url[1], url[2], strings.Contains(url[0], "https:"))
	}
	if login := sshLogin().FindStringSubmatch(text); login != nil {
		return d.sshLoginHint(login[1], "The sandbox has none of the host's SSH keys.")
	}
	// A key that has changed is a warning to heed, and not something that the sandbox lacks.
	if line.says(hostKeyPhrase) && !strings.Contains(line.above, "has changed") {
		return d.sshLoginHint("", "The sandbox has neither the host's known_hosts nor its SSH keys.")
	}
	return noHint
}

// gitLoginHint takes a host as a URL has it, and its port with the colon, or "".
func (d *diagnosis) gitLoginHint(host, colonPort string, isTLS bool) Hint {
	name, port := strings.Trim(host, "[]"), uint64(80)
	if isTLS {
		port = 443
	}
	if colonPort != "" {
		port, _ = strconv.ParseUint(colonPort[1:], 10, 16) // No secret is for a port that is out of range.
	}
	addr, err := netip.ParseAddr(name)
	if err == nil {
		name = ""
	}
	covers := func(s policy.Secret) bool { return s.Covers(name, addr, uint16(port)) }
	if slices.ContainsFunc(d.Policy.Config.Secrets, covers) {
		return noHint
	}
	h := Hint{Kind: NoCredentials, Host: host + colonPort, Setting: "secrets"}
	h.Flag = "--secret " + Quote("GIT_TOKEN@"+h.Host)
	h.Text = fmt.Sprintf("The sandbox has none of the host's git credentials. The operator can put a token for %s in "+
		"$GIT_TOKEN and give %s (secrets), or for a remote that uses SSH give --ssh-agent %s. "+
		"Commands can then log in, and cannot read the token or the key.", h.Host, h.Flag, Quote(host))
	return h
}

// sshLoginHint takes the name that ssh gave for the server, or "".
func (d *diagnosis) sshLoginHint(name, lack string) Hint {
	name, port := d.sshServer(name)
	address := net.JoinHostPort(name, port)
	if slices.Contains(d.Policy.Network.SSHHosts(), address) {
		return noHint
	}
	host := strings.TrimSuffix(address, ":"+port)
	h := Hint{Kind: NoCredentials, Host: strings.TrimSuffix(address, ":22"), Setting: "network.ssh_agent"}
	h.Flag = "--ssh-agent " + Quote(h.Host)
	h.Text = fmt.Sprintf("%s The operator can give %s (network.ssh_agent), or for a git remote that uses HTTPS put a "+
		"token in $GIT_TOKEN and give --secret %s. Commands can then log in, and cannot read the key or the token.",
		lack, h.Flag, Quote("GIT_TOKEN@"+host))
	return h
}

// sshServer returns the server that ssh is likely to have reached. ssh names no port, and at times no host, but the
// server must have been allowed with its port.
func (d *diagnosis) sshServer(name string) (host, port string) {
	text := strings.ToLower(d.command + "\n" + d.Stderr)
	numbers := strings.FieldsFunc(text, func(c rune) bool { return c < '0' || c > '9' })
	best := -1
	for _, entry := range slices.Concat(d.Policy.Config.Network.Allow, mentionedSSHServers(strings.ToLower(d.command))) {
		listed, listedPort, err := net.SplitHostPort(strings.ToLower(entry))
		if err != nil || strings.ContainsAny(listed, "*/") || name != "" && name != listed {
			continue
		}
		// From most to least telling: the host is mentioned, its port is, and its port is SSH's.
		score := 0
		signs := []bool{strings.Contains(text, listed), slices.Contains(numbers, listedPort), listedPort == "22"}
		for _, speaksFor := range signs {
			score *= 2
			if speaksFor {
				score++
			}
		}
		if score > best {
			best, host, port = score, listed, listedPort
		}
	}
	return cmp.Or(host, name, "HOST"), cmp.Or(port, "22")
}

var sshDestination = lazyRegexp(`ssh://(?:[\w.-]+@)?([\w.-]+)(?::(\d{1,5}))?/|\bgit@([\w.-]+)`)

// mentionedSSHServers lists the servers of git's remotes in text, for a host that a wildcard or an approval allowed.
func mentionedSSHServers(text string) (addresses []string) {
	const maxMentions = 4
	for _, match := range sshDestination().FindAllStringSubmatch(text, maxMentions) {
		addresses = append(addresses, net.JoinHostPort(cmp.Or(match[1], match[3]), cmp.Or(match[2], "22")))
	}
	return addresses
}
