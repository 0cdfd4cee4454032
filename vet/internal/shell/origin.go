package shell

import (
	"slices"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/word"
)

// origin returns the hole for output whose source matters more than its text.
func origin(c *Call) string {
	switch c.Program {
	case "date", "seq", "wc", "nproc", "expr", "id", "pgrep", "pidof":
		return word.Number
	case "yes":
		return word.Yes
	case "env", "set", "printenv":
		if len(c.Args) == 0 || word.AnyIn(c.Args, credentialVariables) {
			return word.Secret
		}
	case "nc", "ncat", "netcat", "telnet", "socat":
		return word.Socket
	case "http", "https", "xh", "fetch", "lynx", "aria2c", "GET", "dig":
		return word.Fetched
	case "openssl":
		if word.AnyIn(c.Args, "s_client") {
			return word.Socket
		}
	case "aws", "gsutil":
		if word.AnyIn(c.Args, "cat -") {
			return word.Fetched
		}
	case "go", "npm", "pnpm", "yarn", "pip", "pip3", "uv", "brew", "composer":
		// These print the directory of their cache.
		if slices.ContainsFunc(c.Args, func(v word.Value) bool { return word.Like(v.Text, "cache --cache *CACHE") }) {
			return word.Optional
		}
	case "gh":
		if word.AnyIn(c.Args, "api gist") {
			return word.Fetched
		}
	case "ps":
		if word.AnyIn(c.Args, "aux ax axo -e -ef -eo -A -ax -aux") {
			return word.Every
		}
	case "redis-cli":
		if word.AnyIn(c.Args, "--scan keys KEYS") {
			return word.Every
		}
	case "docker", "podman":
		if _, creates := opt.After(c.Args, "run|create"); creates && word.AnyIn(c.Args, "create -d --detach") {
			// This prints the id of a new container, which is the script's own as a temporary file is.
			return word.Temp
		}
		if word.AnyIn(c.Args, "ps ls images") && !(opt.Spec{}).Parse(c.Args).Has("-f --filter") {
			return word.Every
		}
	}
	return ""
}

// secretPrinters are the subcommands that print what a store of secrets holds.
var secretPrinters = []struct{ programs, subcommand, hole string }{
	{"gh gcloud az", "auth|account token|print-*|get-access-token", word.Credential},
	{"aws", "secretsmanager|configure get-secret-value|export-credentials", word.Credential},
	{"security", "find-generic-password|find-internet-password|dump-keychain", word.Credential},
	{"kubectl oc", "get secret|secrets|secret/*", word.Credential},
}

func secretOrigin(c *Call) string {
	for _, printer := range secretPrinters {
		if !word.In(c.Program, printer.programs) {
			continue
		}
		if _, ok := opt.After(c.Args, printer.subcommand); ok {
			return printer.hole
		}
	}
	return ""
}

// generatedSQL returns a statement like the destructive ones that a tool prints for a client to run.
func generatedSQL(c *Call) string {
	switch {
	case word.In(c.Program, "manage.py django-admin") && word.AnyIn(c.Args, "sqlflush"):
		return "TRUNCATE TABLE x"
	case word.In(c.Program, "pg_dump pg_dumpall") && word.AnyIn(c.Args, "-c --clean"),
		word.In(c.Program, "mysqldump mariadb-dump") && word.AnyIn(c.Args, "--add-drop-table --add-drop-database"):
		return "DROP TABLE x"
	}
	return ""
}
