package secrets

import (
	"cmp"
	"encoding/pem"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pavlo-v-chernykh/keystore-go/v4"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/internal/gitrepo"
)

// These are names in the sandbox's /etc.
const (
	bundleFile = "cordon-ca.pem"
	javaFile   = "cordon-ca.jks"
	wgetFile   = "cordon-wgetrc"
	gitFile    = "gitconfig"
	npmFile    = "npmrc"
)

// clientFiles returns the settings with which clients trust the certificates, and send the placeholders.
func (s *Set) clientFiles(certificates [][]byte) (map[string]string, error) {
	var bundle strings.Builder
	for _, der := range certificates {
		bundle.Write(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
	}
	java, err := javaTrustStore(certificates)
	if err != nil {
		return nil, fmt.Errorf("making a trust store for Java: %w", err)
	}
	git, npm := s.logins()
	return map[string]string{
		bundleFile: bundle.String(), javaFile: java, wgetFile: "ca_certificate = /etc/" + bundleFile + "\n",
		gitFile: git, npmFile: npm,
	}, nil
}

// javaTrustStore uses the format JKS, which every Java reads without being told its password.
func javaTrustStore(certificates [][]byte) (string, error) {
	store := keystore.New()
	for i, der := range certificates {
		err := store.SetTrustedCertificateEntry(strconv.Itoa(i), keystore.TrustedCertificateEntry{
			CreationTime: time.Now(), Certificate: keystore.Certificate{Type: "X.509", Content: der},
		})
		if err != nil {
			return "", err
		}
	}
	var file strings.Builder
	err := store.Store(&file, []byte("changeit"))
	return file.String(), err
}

// logins returns a credential helper for git and a token for npm, for each host. Where a host has several secrets,
// they get the first.
func (s *Set) logins() (git, npm string) {
	var helpers gitrepo.Config
	var seen []policy.SecretHost
	for _, secret := range s.secrets {
		placeholder := s.Keyring.Placeholder(secret.Name)
		for _, to := range secret.Destinations() {
			if slices.Contains(seen, to) {
				continue
			}
			seen = append(seen, to)
			address := net.JoinHostPort(to.Host, strconv.Itoa(int(to.Port)))
			// Git adds the action, and reads only the answer to "get". A name in the remote's URL wins over this one.
			helper := "!f() { echo password=" + placeholder + "; }; f"
			for _, scheme := range []string{"https://", "http://"} {
				helpers = append(helpers,
					gitrepo.Entry{Section: "credential", Subsection: scheme + address, Key: "helper", Value: helper},
					gitrepo.Entry{
						Section: "credential", Subsection: scheme + address, Key: "username",
						Value: cmp.Or(secret.Username, defaultUsername),
					})
			}
			// npm leaves a scheme's usual port out, and cannot tell the two schemes apart.
			if to.Port != 80 || !slices.Contains(seen, policy.SecretHost{Host: to.Host, Port: 443}) {
				address = strings.TrimSuffix(strings.TrimSuffix(address, ":443"), ":80")
				npm += "//" + address + "/:_authToken=" + placeholder + "\n"
			}
		}
	}
	return "\n" + helpers.String(), npm
}
