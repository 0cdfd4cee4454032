package decrypt

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"
)

const (
	// A certificate is valid from before it was made, in case the clock is set back.
	backdating = 24 * time.Hour
	// Some clients refuse a server's certificate that is valid for more than 398 days.
	validity = 390 * 24 * time.Hour
)

// An authority is one session's CA. Its keys are only ever in memory.
type authority struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
	// serverKey is the key of every certificate that the authority issues.
	serverKey *ecdsa.PrivateKey
}

// newAuthority returns a CA that can vouch only for the hosts, and for the names beneath them.
// A host is a name, which may start with "*.", or an address.
func newAuthority(hosts []string) (*authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	serverKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	// Python's strict checks want a key usage and a key id, and package x509 adds the id.
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"cordon"}, CommonName: "cordon session " + rand.Text()[:8]},
		NotBefore: time.Now().Add(-backdating), NotAfter: time.Now().Add(validity),
		KeyUsage: x509.KeyUsageCertSign, IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true,
	}
	constrain(template, hosts)
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.ParseCertificate(der)
	return &authority{certificate, key, serverKey}, err
}

// constrain sets the name constraints. A kind of name with no constraint would be free, so both kinds always get one.
func constrain(ca *x509.Certificate, hosts []string) {
	ca.PermittedDNSDomainsCritical = true
	for _, host := range slices.Compact(slices.Sorted(slices.Values(hosts))) {
		addr, err := netip.ParseAddr(host)
		if err != nil {
			ca.PermittedDNSDomains = append(ca.PermittedDNSDomains, strings.TrimPrefix(host, "*."))
			continue
		}
		single := &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(addr.BitLen(), addr.BitLen())}
		ca.PermittedIPRanges = append(ca.PermittedIPRanges, single)
		if addr.IsLoopback() {
			ca.PermittedDNSDomains = append(ca.PermittedDNSDomains, localhost)
		}
	}
	if ca.PermittedDNSDomains == nil {
		ca.PermittedDNSDomains = []string{"invalid"}
	}
	if ca.PermittedIPRanges == nil {
		for _, size := range []int{net.IPv4len, net.IPv6len} {
			ca.ExcludedIPRanges = append(ca.ExcludedIPRanges, &net.IPNet{IP: make(net.IP, size), Mask: make(net.IPMask, size)})
		}
	}
}

// issue returns a server's certificate for a name or an address. That takes less time than the rest of a handshake,
// so nothing is cached.
func (a *authority) issue(host string) (*tls.Certificate, error) {
	template := &x509.Certificate{
		Subject:   pkix.Name{Organization: []string{"cordon"}},
		NotBefore: a.certificate.NotBefore, NotAfter: a.certificate.NotAfter,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		BasicConstraintsValid: true,
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		template.IPAddresses = []net.IP{addr.AsSlice()}
	} else {
		template.DNSNames = []string{host}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, a.serverKey.Public(), a.key)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: a.serverKey}, err
}
