package dns

import "strings"

// services are the prefixes under which well-known clients look for a host's SRV and TXT records. The list is closed
// because the host's name servers get to see the prefix, and a free one would carry data to them.
const services = "_mongodb._tcp _grpc_config _grpclb._tcp _http._tcp _https._tcp _ldap._tcp _ldaps._tcp " +
	"_kerberos _kerberos._tcp _kerberos._udp _couchbase._tcp _couchbases._tcp _mysql._tcp _mysqlx._tcp " +
	"_postgresql._tcp _etcd-client._tcp _etcd-client-ssl._tcp _imap._tcp _imaps._tcp _submission._tcp " +
	"_submissions._tcp _xmpp-client._tcp _xmpps-client._tcp _sip._tcp _sips._tcp _matrix-fed._tcp"

// ServiceHost returns a canonical name without the prefix of a well-known service, such as "_mongodb._tcp.".
func ServiceHost(name string) string {
	host := name
	for service := range strings.FieldsSeq(services) {
		if rest, ok := strings.CutPrefix(name, service+"."); ok && len(rest) < len(host) {
			host = rest
		}
	}
	return host
}
