package rules

import (
	"github.com/cordon/cordon/vet/internal/opt"
)

const kindCloud = "destructive-cloud"

var (
	infraDestroy = Rule{
		ID: "DESTRUCTIVE.INFRA_DESTROY", Severity: high, Kind: kindCloud,
		Description:    "Tears down the infrastructure that a stack manages.",
		Recommendation: "Run `terraform plan -destroy`, and have a person read the plan.",
		Matches: []string{
			"terraform destroy -auto-approve", "terraform -chdir=prod apply -destroy", "pulumi destroy --yes", "npx cdk destroy --all",
		},
		NonMatches: []string{"terraform plan -destroy", "terraform destroy -help", "pulumi destroy --preview-only"},
	}
	infraUnreviewed = Rule{
		ID: "DESTRUCTIVE.INFRA_UNREVIEWED", Severity: medium, Kind: kindCloud,
		Description:    "Changes infrastructure or its state file with no plan that anyone has read.",
		Recommendation: "Run `terraform plan -out=plan`, read it, then `terraform apply plan`.",
		Matches:        []string{"terraform apply -auto-approve", "tofu state rm aws_db_instance.main", "terraform force-unlock 12"},
		NonMatches:     []string{"terraform apply plan.out", "terraform state list", "terraform state rm -dry-run a.b"},
	}
	cloudDelete = Rule{
		ID: "DESTRUCTIVE.CLOUD_DELETE", Severity: high, Kind: kindCloud,
		Description:    "Deletes buckets, databases, machines or other resources of a cloud account.",
		Recommendation: "List or describe the resource, check the account, and use `--dry-run` where there is one.",
		Matches: []string{
			"aws s3 rm s3://backups --recursive", "aws --profile prod rds delete-db-instance --db-instance-identifier main",
			"aws ec2 terminate-instances --instance-ids i-1", "gcloud projects delete shop", "az group delete -n prod --yes",
			"gsutil -m rm -r gs://media", "heroku apps:destroy shop", "fly volumes destroy vol_1",
		},
		NonMatches: []string{
			"aws s3 rm s3://b --recursive --dryrun", "aws s3 ls", "aws s3 rm s3://b/one.txt", "gcloud projects list",
			"aws rds delete-db-instance help", "az group show -n delete-me",
		},
	}
	apiDelete = Rule{
		ID: "DESTRUCTIVE.API_DELETE", Severity: medium, Kind: kindCloud,
		Description:    "Asks a remote service to delete something, by HTTP method, GraphQL mutation or its own tool.",
		Recommendation: "Fetch the same address with GET first, and check which account the token is for.",
		Matches: []string{
			"curl -X DELETE https://api.example.org/v1/projects/7", "curl -XDELETE localhost:9200/_all",
			`curl https://api.example.org/graphql -d '{"query":"mutation { volumeDelete(id: 7) }"}'`,
			"gh release delete v1.0", "aws lambda delete-function --function-name f",
		},
		NonMatches: []string{"curl -X DELETE http://localhost:3000/todos/1", "curl https://example.org/docs/delete"},
	}
	backupDelete = Rule{
		ID: "DESTRUCTIVE.BACKUP_DELETE", Severity: high, Kind: kindCloud,
		Description:    "Deletes backups, snapshots or a whole store of secrets.",
		Recommendation: "Add `--dry-run`, or list them first, as with `restic snapshots`.",
		Matches: []string{
			"restic forget --keep-last 1 --prune", "borg delete /backups/repo", "vault secrets disable kv",
		},
		NonMatches: []string{"restic forget --keep-last 1 --dry-run", "borg list /backups/repo"},
	}
)

const terraforms = "terraform tofu terragrunt tf"

var infraPhrases = []phrase{
	{programs: terraforms, words: "... plan"},
	{programs: terraforms, words: "destroy|destroy-all", rule: &infraDestroy},
	{programs: terraforms, words: "run-all|run destroy", rule: &infraDestroy},
	{programs: terraforms, words: "... apply", with: "-destroy --destroy", rule: &infraDestroy},
	{programs: terraforms, words: "... apply", with: "-auto-approve --auto-approve", rule: &infraUnreviewed},
	{programs: terraforms, words: "state|workspace rm|push|delete", rule: &infraUnreviewed},
	{programs: terraforms, words: "force-unlock", rule: &infraUnreviewed},
	{programs: "pulumi", words: "destroy|down", rule: &infraDestroy},
	{programs: "pulumi", words: "stack|state rm|delete", rule: &infraUnreviewed},
	{programs: "cdk aws-cdk cdktf azd", words: "destroy|down", rule: &infraDestroy},
	{programs: "serverless sls sst sam amplify", words: "remove|delete", rule: &infraDestroy},
	{programs: "eb", words: "terminate", rule: &infraDestroy},
	{programs: "aws-nuke cloud-nuke", rule: &infraDestroy},
}

var cloudPhrases = []phrase{
	{programs: "aws", words: "s3 rm", with: "--recursive", rule: &cloudDelete},
	{programs: "aws", words: "s3 mv s3://*", with: "--recursive", rule: &cloudDelete},
	{programs: "aws", words: "s3 rb", rule: &cloudDelete},
	{programs: "aws", words: "s3 sync", with: "--delete", rule: &mirrorDelete},
	{programs: "aws", words: "s3|configure"},
	{programs: "aws", words: "... delete-message|delete-tags|delete-object|delete-item"},
	{
		programs: "aws", rule: &cloudDelete,
		words: "... delete-*|terminate-*|purge-*|batch-delete-*|schedule-key-deletion|deregister-image|close-account",
	},
	{programs: "gcloud", words: "config|components|auth|topic"},
	{programs: "gcloud az", words: "... list|describe|show|read|create"},
	{programs: "gcloud", words: "... storage rm", with: "-r -R --recursive", rule: &cloudDelete},
	{programs: "gcloud", words: "... storage rm ... ***", rule: &cloudDelete},
	{programs: "az", words: "storage remove", with: "--recursive", rule: &cloudDelete},
	{programs: "gcloud", words: "... storage rsync", with: "--delete-unmatched-destination-objects", rule: &mirrorDelete},
	{programs: "gcloud az", words: "... delete|delete-batch|destroy|purge", rule: &cloudDelete},
	{programs: "gsutil", words: "rm", with: "-r -R -a", rule: &cloudDelete},
	{programs: "gsutil s3cmd", words: "rb", rule: &cloudDelete},
	{programs: "gsutil", words: "rm ... ***", rule: &cloudDelete},
	{programs: "gsutil", words: "rsync", with: "-d", unless: "-n", rule: &mirrorDelete},
	{programs: "s3cmd mc azcopy", words: "rm|del|remove|rb", with: "-r --recursive --force", rule: &cloudDelete},
	{programs: "s3cmd mc azcopy", words: "sync|mirror", with: "--delete-removed --remove --delete-destination", rule: &mirrorDelete},
	{programs: "stripe twilio", words: "... delete|*:remove", rule: &apiDelete},
	{programs: "bq", words: "rm", rule: &cloudDelete},
	{programs: "rclone", words: "purge|delete", unless: "-n", rule: &cloudDelete},
	{programs: "rclone", words: "sync", unless: "-n", rule: &mirrorDelete},
	{programs: "hdfs hadoop", with: "-rmr -skipTrash -format", rule: &cloudDelete},
	{programs: "heroku", words: "destroy|*:destroy|pg:reset|pg:backups:delete", rule: &cloudDelete},
	{programs: "firebase netlify", words: "*:delete|database:remove|hosting:disable", rule: &cloudDelete},
	{programs: "vercel", words: "rm|remove", rule: &cloudDelete},
	{programs: "vercel", words: "project|projects|domains rm|remove", rule: &cloudDelete},
	{
		programs: "fly flyctl doctl hcloud linode-cli vultr-cli scw oci ibmcloud openstack railway wrangler supabase " +
			"neonctl neon pscale turso atlas render cf",
		words: "... delete|destroy|terminate", rule: &cloudDelete,
	},
}

var backupPhrases = []phrase{
	{programs: "restic borg kopia velero tmutil", words: "... forget|delete|deletelocalsnapshots", unless: "-n", rule: &backupDelete},
	{programs: "borg", words: "prune", unless: "-n", rule: &backupDelete},
	{programs: "timeshift", with: "--delete --delete-all", rule: &backupDelete},
	{programs: "vault", words: "... delete|destroy|disable", rule: &backupDelete},
	{programs: "gpg", with: "--delete-secret-key --delete-secret-keys --delete-secret-and-public-key", rule: &backupDelete},
	{programs: "security", words: "delete-keychain", rule: &backupDelete},
}

func (k *checker) checkTerraform() {
	_, applies := opt.After(k.Args, "apply")
	k.hit(when(applies && k.isConfirmed(), &infraUnreviewed))
}
