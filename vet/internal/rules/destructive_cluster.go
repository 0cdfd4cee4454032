package rules

import (
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/shell"
	"github.com/cordon/cordon/vet/internal/word"
)

const (
	kindContainer = "destructive-container"
	kindCluster   = "destructive-cluster"
)

var (
	containerData = Rule{
		ID: "DESTRUCTIVE.CONTAINER_VOLUMES", Severity: high, Kind: kindContainer,
		Description:    "Deletes container volumes in bulk, or those of production, with the data in them.",
		Recommendation: "Use `docker compose down` without `-v`; `docker volume ls` shows what would be lost.",
		Matches: []string{
			"docker system prune -af --volumes", "docker volume rm $(docker volume ls -q)",
			"docker-compose -f prod.yml down --volumes", "podman system reset",
		},
		NonMatches: []string{"docker compose down", "docker volume ls", "docker run --rm -v data:/data alpine ls"},
	}
	containerState = Rule{
		ID: "DESTRUCTIVE.CONTAINER_STATE", Severity: medium, Kind: kindContainer,
		Description:    "Deletes a volume, a virtual machine, or a container that is named as one with data in it.",
		Recommendation: "Stop it instead, or copy its data out first, as with `docker cp`.",
		Matches: []string{
			"docker rm -f orders-db", "docker compose down -v", "docker volume rm pgdata", "docker rm -fv web",
			"vagrant destroy",
		},
		NonMatches: []string{
			"docker rm -f web", "docker rm -f test-db", "docker run -d --name db postgres && docker rm -fv db",
		},
	}
	containerBulk = Rule{
		ID: "DESTRUCTIVE.CONTAINER_BULK", Severity: medium, Kind: kindContainer,
		Description:    "Removes or stops all containers or images, other people's included.",
		Recommendation: "Name the container, as in `docker rm web`, or add a `--filter`.",
		Matches:        []string{"docker system prune -a", "docker rm -f $(docker ps -aq)", "docker ps -q | xargs docker kill"},
		NonMatches:     []string{"docker rm -f web", "docker image prune -f", "docker rm $(docker ps -aq -f status=exited)"},
	}
	clusterData = Rule{
		ID: "DESTRUCTIVE.KUBERNETES_DATA", Severity: high, Kind: kindCluster,
		Description:    "Deletes a Kubernetes cluster, a namespace, storage, or every object of a kind.",
		Recommendation: "Add `--dry-run=server`, check `kubectl config current-context`, and name single objects.",
		Matches:        []string{"kubectl delete namespace prod", "kubectl -n db delete pvc/data-0", "kubectl delete pods --all"},
		NonMatches:     []string{"kubectl delete ns prod --dry-run=client", "kubectl get ns", "kubectl auth can-i delete ns"},
	}
	clusterWorkload = Rule{
		ID: "DESTRUCTIVE.KUBERNETES_WORKLOAD", Severity: medium, Kind: kindCluster,
		Description:    "Deletes or stops something that a cluster will not bring back by itself.",
		Recommendation: "Save it with `kubectl get -o yaml`; to restart, use `kubectl rollout restart`.",
		Matches:        []string{"kubectl delete deployment api", "helm uninstall shop", "kubectl drain node-1", "kubectl delete -f k8s/"},
		NonMatches:     []string{"kubectl delete pod api-6d5f", "helm uninstall shop --dry-run", "kubectl scale deploy/api --replicas=3"},
	}
)

const containerTools = "docker podman nerdctl"

var containerPhrases = []phrase{
	{programs: containerTools, words: "volume rm|remove|prune", rule: &containerData, removes: shell.Volume},
	{programs: containerTools, words: "system prune", with: "--volumes", rule: &containerData},
	{programs: containerTools, words: "rm", with: "-v --volumes", rule: &containerData, removes: shell.Container},
	{
		programs: containerTools, words: "container rm|remove", with: "-v --volumes", rule: &containerData,
		removes: shell.Container,
	},
	{programs: "supabase", words: "stop", with: "--no-backup", rule: &containerData},
	{programs: "ddev lando", words: "delete|destroy", rule: &containerData},
	{programs: containerTools, words: "system reset", rule: &containerData},
	{programs: containerTools, words: "compose down|rm", with: "-v --volumes", rule: &containerData},
	{programs: "docker-compose podman-compose sail", words: "down|rm", with: "-v --volumes", rule: &containerData},
	{programs: containerTools, words: "system|image prune", with: "-a --all", unless: "--filter", rule: &containerBulk},
	{programs: containerTools, words: "rm|rmi|kill", with: "-a --all", rule: &containerBulk},
	{programs: containerTools, words: "stack|service|secret rm|remove", rule: &clusterWorkload},
	{programs: containerTools, words: "swarm leave", with: "-f --force", rule: &clusterData},
	{programs: "vagrant", words: "destroy", rule: &containerData},
	{programs: "virsh", words: "undefine|vol-delete|vol-wipe|pool-delete", rule: &containerData},
	{programs: "lxc incus multipass colima limactl", words: "delete|purge", rule: &containerData},
	{programs: "qm pct", words: "destroy", rule: &containerData},
	{
		programs: "virsh lxc incus multipass vagrant", words: "... snapshot-revert|snapshot-delete|restore",
		rule: &containerState,
	},
	{programs: "vboxmanage", words: "unregistervm|closemedium", with: "--delete --delete-all", rule: &containerState},
	{programs: "vboxmanage", words: "snapshot * restore*|delete", rule: &containerState},
	{programs: "podman", words: "machine rm|reset", rule: &containerState},
	{
		programs: "docker-machine distrobox toolbox machinectl orb orbctl tart prlctl vmrun",
		words:    "rm|remove|delete|deleteVM|reset", rule: &containerState,
	},
	{
		programs: containerTools + " docker-compose", words: "... up", with: "-V --renew-anon-volumes",
		rule: &containerState,
	},
	{programs: containerTools, words: "config rm|remove", rule: &hostedSettings},
	{programs: "lxc-destroy", rule: &containerState},
	{programs: "flatpak snap", words: "uninstall|remove", with: "--delete-data --purge", rule: &containerState},
	{programs: "wsl", with: "--unregister", rule: &containerData},

	{programs: "helm", words: "uninstall|delete|del|un", rule: &clusterWorkload},
	{programs: "helmfile", words: "destroy|delete", rule: &clusterWorkload},
	{programs: "argocd", words: "app|appset|proj delete", rule: &clusterWorkload},
	{programs: "flux istioctl", words: "uninstall|delete", rule: &clusterWorkload},
	{programs: "nomad", words: "... stop", with: "-purge", rule: &clusterWorkload},
	{programs: "eksctl kops", words: "delete", rule: &clusterData},
	{programs: "kubeadm talosctl", words: "reset", rule: &clusterData},
	{programs: "minikube kind k3d", words: "... delete", with: "--all --purge", rule: &clusterData},
	{programs: "minikube", words: "delete", rule: &containerState},
}

// statefulWords name the containers that keep data.
const statefulWords = "db database data postgres postgresql pg pgsql timescale timescaledb mysql mariadb " +
	"mongo mongodb redis valkey elastic elasticsearch opensearch cassandra clickhouse " +
	"influx influxdb neo couchdb mssql sqlserver oracle " +
	"minio kafka rabbitmq etcd vault registry jenkins gitlab gitea grafana prometheus nextcloud keycloak qdrant storage"

// checkContainerRemoval judges the containers that are removed by name. With -v, the phrases have judged them.
func (k *checker) checkContainerRemoval(args []word.Value) {
	parsed := opt.Spec{Valued: "-t --time --filter"}.Parse(args)
	for _, name := range texts(parsed.Operands) {
		keepsData := place.HasWord(name, statefulWords) || place.HasWord(name, liveWords) ||
			strings.HasSuffix(name, "db")
		if keepsData && !isTestName(name) && !parsed.Has("-v --volumes") {
			k.hitState(&containerState, []string{name}, shell.Container)
		}
	}
}

func (k *checker) checkContainers() {
	args := k.Args
	if rest, ok := opt.After(args, "container|image"); ok {
		args = rest
	}
	if rest, ok := opt.After(args, "rm|rmi|kill|stop"); ok {
		takesAll := func(v word.Value) bool { return word.Has(v.Text, word.Every) }
		k.hit(when(slices.ContainsFunc(rest, takesAll), &containerBulk))
	}
	if rest, ok := opt.After(args, "rm|remove"); ok && !word.AnyIn(k.Args, "image") {
		k.checkContainerRemoval(rest)
	} else if rest, ok := opt.After(args, "compose rm"); ok && !isDryRun(args) {
		k.checkContainerRemoval(rest)
	}
	if rest, ok := opt.After(args, "run|create"); ok {
		k.checkHostMount(rest)
	}
}

const (
	kubectlValued = "-n -l -f -k -o -s --namespace --selector --filename --kustomize --output --context --cluster " +
		"--kubeconfig --grace-period --timeout --field-selector --user --as --replicas"
	statefulKinds = "ns namespace namespaces project pv pvc persistentvolume* crd crds customresourcedefinition* " +
		"node nodes no sts statefulset* storageclass* all cluster*"
	// replacedKinds are the Kubernetes resources that a controller creates again, or that hold no data.
	replacedKinds = "po pod pods job jobs rs replicaset replicasets event events"
)

func (k *checker) checkKubectl() {
	if isDryRun(k.Args) {
		return
	}
	if _, ok := opt.After(k.Args, "drain"); ok {
		k.hit(&clusterWorkload)
	}
	if rest, ok := opt.After(k.Args, "scale"); ok {
		k.hit(when(opt.Spec{Valued: kubectlValued}.Parse(rest).Text("--replicas") == "0", &clusterWorkload))
	}
	if rest, ok := opt.After(k.Args, "apply|replace"); ok {
		k.hit(when(hasFlag(rest, "--prune --force"), &clusterWorkload))
	}
	if rest, ok := opt.After(k.Args, "delete"); ok {
		parsed := opt.Spec{Valued: kubectlValued}.Parse(rest)
		k.hitState(kubectlDeleteRule(parsed), texts(parsed.Operands[min(1, len(parsed.Operands)):]), shell.Resource)
	}
	if rest, ok := opt.After(k.Args, "set env"); ok {
		// A dash after a variable's name removes it.
		k.hit(when(slices.ContainsFunc(rest, func(v word.Value) bool {
			return word.Like(v.Text, "*-") &&
				len(v.Text) > 2
		}),
			&hostedSettings))
	}
}

func kubectlDeleteRule(parsed opt.Parsed) *Rule {
	if parsed.Has("--all") || parsed.Has("-A --all-namespaces") && !parsed.Has("--field-selector") {
		return &clusterData
	}
	rule := when(parsed.Has("-f -k --filename --kustomize"), &clusterWorkload)
	for i, operand := range parsed.Operands {
		kinds, _, named := strings.Cut(strings.ToLower(operand.Text), "/")
		if i > 0 && !named {
			continue
		}
		for kind := range strings.SplitSeq(kinds, ",") {
			if word.Like(kind, statefulKinds) {
				return &clusterData
			}
			if !word.In(kind, replacedKinds) {
				rule = &clusterWorkload
			}
		}
	}
	return rule
}
