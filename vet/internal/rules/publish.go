package rules

import (
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/word"
)

var (
	publish = Rule{
		ID: "PACKAGE.PUBLISH", Severity: medium, Kind: "package-publish",
		Description: "Publishes a package, an image, a release or a site, which cannot be taken back once " +
			"others have it.",
		Recommendation: "Try it with `--dry-run`, check the version and the files, and let a person release it.",
		Matches: []string{
			"cargo publish", "python -m twine upload dist/*", "gh release create v1.0", "docker push acme/shop:1.0",
		},
		NonMatches: []string{
			"cargo publish --dry-run", "npm publish --registry http://localhost:4873", "./gradlew publishToMavenLocal",
			"dotnet publish", "gh release create v1.0 --draft",
		},
	}
	pushBuild = Rule{
		ID: "PACKAGE.PUSH_BUILD", Severity: low, Kind: "package-publish",
		Description:    "Pushes an image under a tag that names one build, to a registry that is not a public one.",
		Recommendation: "Check that the registry is private, and that the image holds no secret.",
		Matches: []string{
			"docker push registry.example.org/shop:3f2a9c1", `podman push "$REGISTRY/shop:$(git rev-parse HEAD)"`,
			`docker push "acme.azurecr.io/shop:$TAG"`,
		},
		NonMatches: []string{`docker push "$REGISTRY/shop:latest"`, "docker push ghcr.io/acme/shop:3f2a9c1"},
	}
	makePublic = Rule{
		ID: "EXFIL.MAKE_PUBLIC", Severity: medium, Kind: "exfil-public",
		Description:    "Opens a repository, a bucket, a service or a file to everyone.",
		Recommendation: "Grant access to named people, or share a link that expires.",
		Matches: []string{
			"gh repo edit --visibility public", "aws s3 cp db.sql s3://b/ --acl public-read",
			"gsutil iam ch allUsers:objectViewer gs://b", "ngrok http 3000", "curl -T notes.txt https://transfer.sh",
		},
		NonMatches: []string{
			"gh repo edit --visibility private", "gh repo list --visibility public",
			"gsutil iam ch -d allUsers gs://b",
		},
	}
)

var publishPhrases = []phrase{
	{programs: "npm pnpm yarn bun lerna changeset deno jsr rush", words: "publish", rule: &publish},
	{programs: "yarn", words: "npm publish", rule: &publish},
	{programs: "yarn", words: "workspace|workspaces ... publish", rule: &publish},
	{programs: "npm pnpm yarn bun", words: "run publish|release", rule: &publish},
	{programs: "make just task", words: "publish", unless: "-n", rule: &publish},
	{programs: "gh-pages cpan-upload", rule: &publish},
	{programs: "firebase wrangler", words: "deploy|publish", rule: &publish},
	{programs: "wrangler", words: "pages deploy|publish", unless: "--branch", rule: &publish},
	{programs: "skopeo", words: "copy * docker://*", rule: &publish},
	{programs: "npm", words: "dist-tag add ... latest", rule: &publish},
	{programs: "nx", words: "release publish", rule: &publish},
	{programs: "surge", words: "list|login|logout|whoami|token"},
	{programs: "semantic-release release-it np surge", unless: "-d -v --version --no-publish", rule: &publish},
	{programs: "cargo", words: "... publish", unless: "-n", rule: &publish},
	{programs: "cargo", words: "release", with: "-x --execute", rule: &publish},
	{
		programs: "uv poetry flit hatch pdm rye maturin vsce ovsx gleam wasm-pack swift ko tfx clasp expo",
		words:    "publish", rule: &publish,
	},
	{
		programs: "twine maturin cabal stack conan luarocks anaconda snapcraft charmcraft huggingface-cli hf",
		words:    "upload|upload-large-folder", rule: &publish,
	},
	{programs: "setup.py", words: "... upload", rule: &publish},
	{programs: "gem nuget choco helm oras buf crane", words: "push", rule: &publish},
	{programs: "dotnet pod", words: "nuget|trunk|repo push", rule: &publish},
	{programs: "dart flutter ansible-galaxy pkg", words: "pub|collection publish", unless: "-n", rule: &publish},
	{programs: "mix rebar3", words: "... hex.publish|publish", rule: &publish},
	{programs: "web-ext", words: "sign", rule: &publish},
	{programs: "dzil minil", words: "release", rule: &publish},
	{programs: "opam nimble elm spago cog ollama", words: "publish|push", rule: &publish},
	{programs: "rake", words: "release", rule: &publish},
	{programs: "mvn mvnw lein", words: "... deploy|deploy:*|release:perform", rule: &publish},
	{programs: "gradle gradlew sbt mill", words: "... *ToMavenLocal|*MavenLocal*|publishLocal*|publishM2"},
	{
		programs: "gradle gradlew sbt mill", words: "... publish*|*:publish|sonatypeRelease", unless: "-m",
		rule: &publish,
	},
	{programs: "goreleaser", words: "release|publish", unless: "--snapshot --skip --skip-publish", rule: &publish},
	{programs: "gh glab", words: "release create|upload", unless: "-d --draft", rule: &publish},
	{programs: containerTools + " buildah", words: "push", rule: &publish},
	{programs: containerTools, words: "image|manifest|compose push", rule: &publish},
	{programs: containerTools, words: "... build|bake", with: "--push", rule: &publish},
	{programs: "fastlane", words: "... deliver|supply|release|upload_to_*", rule: &publish},
	{programs: "eas", words: "submit", rule: &publish},
	{programs: "mkdocs", words: "gh-deploy", rule: &publish},
	{programs: "vercel vc netlify ntl", with: "--prod", unless: "--build-only", words: "deploy", rule: &publish},

	{programs: "gh glab", words: "repo create|new", with: "--public", rule: &makePublic},
	{programs: "kaggle openstack glance", words: "... create|set|image-create", with: "--public", rule: &makePublic},
	{programs: "gh", words: "gist create|new", with: "-p --public", rule: &makePublic},
	{programs: "npm", words: "access ... public|status=public", rule: &makePublic},
	{programs: "aws", words: "... delete-public-access-block", rule: &makePublic},
	{programs: "aws", words: "s3 website", rule: &makePublic},
	{programs: "aws", with: "--publicly-accessible", rule: &makePublic},
	{programs: "gcloud", with: "--allow-unauthenticated --no-public-access-prevention", rule: &makePublic},
	{programs: "s3cmd", with: "-P --acl-public", rule: &makePublic},
	{programs: "mc", words: "anonymous|policy set public|download|upload", rule: &makePublic},
	{programs: "rclone", words: "link", unless: "--unlink", rule: &makePublic},
	{programs: "ngrok", words: "http|tcp|tls|start", rule: &makePublic},
	{programs: "cloudflared", with: "--url", words: "tunnel", rule: &makePublic},
	{programs: "lt localtunnel", with: "-p --port", rule: &makePublic},
	{programs: "tailscale", words: "funnel status|reset|off"},
	{programs: "tailscale", words: "funnel", rule: &makePublic},
	{programs: "pastebinit wgetpaste", rule: &makePublic},
}

// publishesPrivately reports whether a package goes to a registry on this machine, or to one for trials.
func (k *checker) publishesPrivately() bool {
	isLocal := func(text string) bool {
		return word.Like(text, "*localhost* *127.0.0.1* *file:* *testpypi* *test.pypi.org* kind.local* ko.local*")
	}
	return slices.ContainsFunc(k.Env, isLocal) ||
		slices.ContainsFunc(k.Args, func(v word.Value) bool { return isLocal(v.Text) })
}

const (
	publicRegistries = "*docker.io ghcr.io quay.io public.ecr.aws registry.gitlab.com"
	// accountRegistries belong to one cloud account, and are private unless their owner opens them.
	accountRegistries = "*.dkr.ecr.* *docker.pkg.dev *gcr.io *.azurecr.io *icr.io registry.digitalocean.com"
)

// pushesBuild reports whether an image is handed to the next step of a pipeline, and not released. A release is
// public, or takes a name that others follow, such as latest or a version. A commit's id is no such name.
func (k *checker) pushesBuild(operands []word.Value) bool {
	if !word.In(k.Program, containerTools) || len(operands) != 1 || hasFlag(k.Args, "--push -a --all-tags") {
		return false
	}
	image := operands[0]
	registry, name, _ := strings.Cut(image.Text, "/")
	_, tag, _ := strings.Cut(name, ":")
	// A first component that is no host's name is a user of Docker Hub.
	if word.Known(registry) && !strings.ContainsAny(registry, ".:") || word.Like(registry, publicRegistries) {
		return false
	}
	if word.Known(tag) {
		const shortestCommitID = 7
		return len(tag) >= shortestCommitID && strings.Trim(tag, "0123456789abcdef") == ""
	}
	writtenTag := image.Source[strings.LastIndexByte(image.Source, '/')+1:]
	return word.Like(registry, accountRegistries) || place.HasWord(writtenTag, "sha commit rev revision")
}

// checkVercel judges a deployment to production, for which vercel needs no subcommand.
func (k *checker) checkVercel() {
	k.hit(when(len(k.Args) > 0 && k.Args[0].Text == "--prod" && !isDryRun(k.Args), &publish))
}

// An opening is a setting that gives access to everyone, and the subcommands in which it does.
type opening struct{ programs, verbs, settings string }

// The settings are matched against an argument in lower case, and against it joined by "=" to the one before.
var openings = []opening{
	{"gh glab curl", "edit create update patch put post visibility api", "*visibility=public *private=false *:public " +
		`*"private":false* *"visibility":"public"* --draft=false`},
	{"aws", "cp mv sync put create modify authorize add", "*acl=public-read* *groups/global/allusers* " +
		`*"principal":"*"* *blockpublicacls=false* *blockpublicpolicy=false* *=0.0.0.0/0 *cidrip=0.0.0.0/0* ` +
		"*group=all* --group-names=all --values-to-add=all --principal=* --auth-type=none"},
	{"gcloud gsutil bq", "add ch set cp rsync create update", "*allusers* *allauthenticatedusers* *public-read* " +
		"*=publicread *=0.0.0.0/0"},
	{"az", "create update set", "--public-access=blob --public-access=container --allow-blob-public-access=true " +
		"--anonymous-pull-enabled=true --source-address-prefixes=0.0.0.0/0"},
	{"huggingface-cli hf", "settings", "--private=false --no-private --public"},
	{"ssh", "r", "*serveo.net *localhost.run *pinggy.io"},
}

// pasteHosts show what they are sent to anyone who has the address.
const pasteHosts = "transfer.sh 0x0.st file.io termbin.com paste.rs ix.io sprunge.us dpaste.* pastebin.com " +
	"*catbox.moe bashupload.com temp.sh *gofile.io tmpfiles.org"

func (k *checker) checkOpenings(program string) {
	for _, o := range openings {
		if !word.In(program, o.programs) || isDryRun(k.Args) || program == "gsutil" && word.AnyIn(k.Args, "-d") {
			continue
		}
		acts, opens, previous := false, false, ""
		for _, arg := range k.Args {
			text := strings.ToLower(arg.Text)
			verb, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(text, "-x"), "-"), "-")
			acts = acts || word.In(verb, o.verbs) && text != "api" || text == "api" && hasFlag(k.Args, "-X --method")
			text = strings.ReplaceAll(text, " ", "")
			opens = opens || opensBy(text, o.settings) || opensBy(previous+"="+text, o.settings)
			previous = text
		}
		k.hit(when(acts && opens, &makePublic))
	}
}

// opensBy is word.Like, except that "--principal=*" stands for itself.
func opensBy(text, settings string) bool {
	if value, ok := strings.CutPrefix(text, "--principal="); ok {
		return value == "*"
	}
	return word.Like(text, settings)
}
