package hint

import "testing"

// The black-box tests run git and ssh. These rows are the other wordings and settings, and the near misses.
func TestMissingCredentials(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	f.configure("network: {allow: ['db.test:5432', 'a.test:22', 'b.test:2222'], ssh_agent: [agent.test]}\n" +
		"secrets: [{name: T, hosts: ['*.secret.test']}]")
	secret := func(host string) Hint {
		return Hint{Kind: NoCredentials, Host: host, Flag: "--secret GIT_TOKEN@" + host, Setting: "secrets"}
	}
	agent := func(host string) Hint {
		return Hint{Kind: NoCredentials, Host: host, Flag: "--ssh-agent " + host, Setting: "network.ssh_agent"}
	}
	f.wantFromMessages([]row{
		{"fatal: could not read Username for 'https://A.test': terminal prompts disabled", secret("a.test")},
		{"fatal: could not read Password for 'https://me@a.test:8443/x.git': No such device", secret("a.test:8443")},
		{"fatal: could not read Username for 'https://a.secret.test:8443': x", secret("a.secret.test:8443")},
		{"git@a.test: Permission denied (publickey).", agent("a.test")},
		{"me@b.test: Permission denied (gssapi-keyex,publickey,password).", agent("b.test:2222")},
		{"git@approved.test: Permission denied (publickey).", agent("approved.test")},
		{"Host key verification failed.", agent("a.test")},
		{"No ED25519 host key is known for [b.test]:2222.\nHost key verification failed.", agent("b.test:2222")},

		{"fatal: could not read Username for 'https://a.secret.test': x", noHint},
		{"fatal: could not read Username for 'https://$(id).test': x", noHint},
		{"fatal: Authentication failed for 'https://a.test/x.git/'", noHint},
		{"git@agent.test: Permission denied (publickey).", noHint},
		{"me@a.test: Permission denied (password).", noHint},
		{"Host key for a.test has changed.\nHost key verification failed.", noHint},
	})
}
