package sshagent

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha1"
	"encoding/base64"
	"net"
	"path"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/knownhosts"
)

// A Host is a server at which commands may log in, with what the known_hosts files say about it.
type Host struct {
	// Address is its name or address, and its port.
	Address string

	keys, authorities, revoked []ssh.PublicKey
}

// FindHost collects the entries for address, a host and a port, from the text of known_hosts files. It returns false if
// they give the host neither a key nor a certificate authority.
//
// It reads the files as OpenSSH does. knownhosts.New does not: it fails at a line that OpenSSH would skip, takes an
// authority's key for a host's own, misses the revocation of an authority, and cannot list the entries that it found.
func FindHost(address, knownHosts string) (_ Host, found bool) {
	h := Host{Address: address}
	h.collect(knownhosts.Normalize(address), knownHosts)
	// Where "[host]:port" has no entry, OpenSSH accepts those of the host without a port.
	if len(h.keys)+len(h.authorities) == 0 {
		h.collect(h.name(), knownHosts)
	}
	h.keys = slices.DeleteFunc(h.keys, h.isRevoked)
	h.authorities = slices.DeleteFunc(h.authorities, h.isRevoked)
	return h, len(h.keys)+len(h.authorities) > 0
}

func (h *Host) name() string {
	name, _, _ := net.SplitHostPort(h.Address) // A malformed address has the name "", which no entry is for.
	return name
}

// collect adds the entries for a name, which is spelled as in known_hosts.
func (h *Host) collect(name, knownHosts string) {
	lists := map[string]*[]ssh.PublicKey{"": &h.keys, "@cert-authority": &h.authorities, "@revoked": &h.revoked}
	for line := range strings.Lines(knownHosts) {
		marker, words := "", strings.Fields(line)
		if len(words) > 0 && strings.HasPrefix(words[0], "@") {
			marker, words = words[0], words[1:]
		}
		list := lists[marker]
		if list == nil || len(words) < 3 || strings.HasPrefix(words[0], "#") || !matches(words[0], name) {
			continue
		}
		key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(words[1] + " " + words[2]))
		if err == nil && !contains(*list, key) {
			*list = append(*list, key)
		}
	}
}

// matches reports whether the first field of an entry, a hash or a list of patterns, covers name.
func matches(field, name string) (isMatch bool) {
	if hashed, ok := strings.CutPrefix(field, "|1|"); ok {
		encodedSalt, hash, _ := strings.Cut(hashed, "|")
		salt, err := base64.StdEncoding.DecodeString(encodedSalt)
		mac := hmac.New(sha1.New, salt)
		mac.Write([]byte(name))
		return err == nil && hash == base64.StdEncoding.EncodeToString(mac.Sum(nil))
	}
	// Only "*" and "?" are special to OpenSSH.
	field = strings.NewReplacer(`\`, `\\`, "[", `\[`).Replace(strings.ToLower(field))
	for pattern := range strings.SplitSeq(field, ",") {
		pattern, isNegated := strings.CutPrefix(pattern, "!")
		covers, _ := path.Match(pattern, name) // What could make the pattern malformed has been escaped.
		if covers && isNegated {
			return false
		}
		isMatch = isMatch || covers
	}
	return isMatch
}

func contains(keys []ssh.PublicKey, key ssh.PublicKey) bool {
	wanted := key.Marshal()
	return slices.ContainsFunc(keys, func(other ssh.PublicKey) bool { return bytes.Equal(other.Marshal(), wanted) })
}

func (h *Host) isRevoked(key ssh.PublicKey) bool { return contains(h.revoked, key) }

// owns reports whether a server that presents key, which may be a certificate, is the host.
func (h *Host) owns(key ssh.PublicKey) bool {
	cert, isCert := key.(*ssh.Certificate)
	if !isCert {
		return contains(h.keys, key)
	}
	if h.isRevoked(cert) || h.isRevoked(cert.Key) || h.isRevoked(cert.SignatureKey) {
		return false
	}
	isCertified := cert.CertType == ssh.HostCert && contains(h.authorities, cert.SignatureKey) &&
		new(ssh.CertChecker).CheckCert(h.name(), cert) == nil
	return isCertified || contains(h.keys, cert.Key)
}

// KnownHosts returns a known_hosts file that has the hosts' entries, and tells of no other host.
func KnownHosts(hosts []Host) string {
	var text strings.Builder
	for _, h := range hosts {
		add := func(marker string, keys []ssh.PublicKey) {
			for _, key := range keys {
				text.WriteString(marker + knownhosts.Line([]string{h.Address}, key) + "\n")
			}
		}
		add("", h.keys)
		add("@cert-authority ", h.authorities)
		add("@revoked ", h.revoked)
	}
	return text.String()
}
