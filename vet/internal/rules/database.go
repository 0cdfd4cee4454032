package rules

import (
	"cmp"
	"slices"
	"strings"

	"github.com/cordon/cordon/vet/internal/code"
	"github.com/cordon/cordon/vet/internal/opt"
	"github.com/cordon/cordon/vet/internal/place"
	"github.com/cordon/cordon/vet/internal/shell"
	"github.com/cordon/cordon/vet/internal/word"
)

const kindDatabase = "database-destructive"

var (
	dropDatabase = Rule{
		ID: "DATABASE.DROP_DATABASE", Severity: high, Kind: kindDatabase,
		Description:    "Drops a whole database or schema.",
		Recommendation: "Dump it first (`pg_dump NAME > NAME.sql`), and check which server this is.",
		Matches: []string{
			"mariadb -e 'DROP SCHEMA shop'", "echo 'drop database shop;' | psql", "psql <<EOF\nSELECT 1;\nDROP DATABASE shop;\nEOF",
			"dropdb shop", "mongosh --eval 'db.dropDatabase()'", "mysqladmin -u root drop shop",
		},
		NonMatches: []string{`psql -c "SELECT 'DROP DATABASE shop'"`, "grep 'DROP DATABASE' dump.sql", "echo 'DROP DATABASE x' > reset.sql"},
	}
	dropTable = Rule{
		ID: "DATABASE.DROP_TABLE", Severity: medium, Kind: kindDatabase,
		Description:    "Drops a table, a column or a collection, with its data.",
		Recommendation: "Rename it instead (`ALTER TABLE t RENAME TO t_old`), or dump it first.",
		Matches: []string{
			"psql -d shop -c 'DROP TABLE orders'", "sqlite3 app.db 'select 1; drop table users'",
			"mysql -e 'ALTER TABLE users DROP COLUMN email'", "mongosh --eval 'db.users.drop()'",
		},
		NonMatches: []string{"psql -c 'SELECT 1 -- DROP TABLE orders'", "sqlite3 :memory: 'drop table t'", "psql -c 'DROP INDEX i'"},
	}
	truncateTable = Rule{
		ID: "DATABASE.TRUNCATE", Severity: medium, Kind: kindDatabase,
		Description:    "Empties a table.",
		Recommendation: "Use `DELETE ... WHERE` in a transaction, or dump the table first.",
		Matches:        []string{"mysql shop -e 'TRUNCATE TABLE carts'", "psql <<< 'truncate users cascade'"},
		NonMatches:     []string{"mysql -e 'SELECT TRUNCATE(1.25, 1)'", "psql -c 'GRANT TRUNCATE ON t TO app'"},
	}
	deleteAllRows = Rule{
		ID: "DATABASE.ALL_ROWS", Severity: medium, Kind: kindDatabase,
		Description:    "Deletes or overwrites every row of a table, since no condition limits it.",
		Recommendation: "Add a `WHERE` clause, and count its rows with `SELECT` first.",
		Matches: []string{
			"psql -c 'DELETE FROM users'", "mysql -e 'UPDATE users SET admin = 1'", "psql -c 'delete from t where 1=1'",
			"mongosh --eval 'db.users.deleteMany({})'",
		},
		NonMatches: []string{"psql -c 'DELETE FROM users WHERE id = 7'", "psql -c 'EXPLAIN DELETE FROM t'", "psql -c 'BEGIN; DELETE FROM t; ROLLBACK'"},
	}
	flushStore = Rule{
		ID: "DATABASE.FLUSH", Severity: high, Kind: kindDatabase,
		Description:    "Deletes the keys or messages of a store or a queue in bulk.",
		Recommendation: "Delete the keys by name: `redis-cli DEL KEY`.",
		Matches: []string{
			"redis-cli FLUSHALL", "echo flushdb | redis-cli", "redis-cli --scan | xargs redis-cli del",
		},
		NonMatches: []string{"redis-cli GET flushall", "redis-cli DEL session:1"},
	}
	scratchReset = Rule{
		ID: "DATABASE.SCRATCH_RESET", Severity: low, Kind: kindDatabase,
		Description:    "Resets the database of a throwaway project, which by default is a file in that project.",
		Recommendation: "Check that the project's settings name no shared database.",
		Matches:        []string{"cd tmp/blog && bin/rails db:reset", "cd test_project && python manage.py flush"},
		NonMatches:     []string{"cd shop && python manage.py flush", "cd tmp/blog && mix ecto.drop"},
	}
	ormReset = Rule{
		ID: "DATABASE.ORM_RESET", Severity: high, Kind: kindDatabase,
		Description:    "Has a framework drop or empty the application's database.",
		Recommendation: "Apply only new migrations (`prisma migrate deploy`, `rails db:migrate`), or dump the data first.",
		Matches: []string{
			"npx prisma migrate reset --force", "bin/rails db:drop", "php artisan migrate:fresh --seed", "python manage.py flush",
			"pnpm prisma db push --force-reset", "alembic downgrade base", "npm run db:reset",
		},
		NonMatches: []string{"npx prisma migrate deploy", "RAILS_ENV=test bin/rails db:reset", "python manage.py migrate"},
	}
)

var databasePhrases = []phrase{
	{programs: "dropdb pg_dropcluster", unless: "-V --version", rule: &dropDatabase, removes: shell.Database},
	{programs: "mysqladmin mariadb-admin", words: "... drop", rule: &dropDatabase, removes: shell.Database},
	{programs: "pg_restore", with: "-c --clean", unless: "-l -f", rule: &dropTable},
	{programs: "mongorestore mongoimport", with: "--drop", rule: &dropTable},
	{programs: "influx", words: "... delete", rule: &flushStore},
	{programs: "etcdctl", words: "del|rm", with: "--prefix --from-key --recursive", rule: &flushStore},
	{programs: "consul", words: "kv delete", with: "-recurse", rule: &flushStore},
	{programs: "kafka-topics kafka-topics.sh", with: "--delete", rule: &flushStore},
	{programs: "rabbitmqctl", words: "reset|force_reset|purge_queue|delete_queue|delete_vhost", rule: &flushStore},
	{programs: "celery", words: "purge", rule: &flushStore},

	{programs: "prisma", words: "migrate reset", rule: &ormReset},
	{programs: "prisma", words: "db push", with: "--force-reset --accept-data-loss", rule: &ormReset},
	{programs: "drizzle-kit", words: "push*", with: "--force", rule: &ormReset},
	{programs: "supabase wp", words: "db reset|drop|clean", rule: &ormReset},
	{programs: "rails rake", words: "... db:drop*|db:reset|db:purge*|db:migrate:reset|db:schema:load|db:truncate_all|db:seed:replant", rule: &ormReset},
	{programs: "artisan sail ace", words: "... migrate:fresh|migrate:reset|migrate:refresh|migration:fresh|migration:reset|db:wipe", rule: &ormReset},
	{programs: "manage.py django-admin django", words: "flush|reset_db|reset_schema", rule: &ormReset},
	{programs: "manage.py django-admin django", words: "migrate ... zero", unless: "--fake --plan", rule: &ormReset},
	{programs: "alembic flask", words: "... downgrade base", unless: "--sql", rule: &ormReset},
	{programs: "sequelize sequelize-cli", words: "db:drop|db:migrate:undo:all", rule: &ormReset},
	{programs: "typeorm typeorm-ts-node-commonjs mikro-orm", words: "schema:drop|schema:fresh|migration:fresh", rule: &ormReset},
	{programs: "knex", words: "migrate:rollback", with: "--all", rule: &ormReset},
	{programs: "mix", words: "... ecto.drop|ecto.reset", rule: &ormReset},
	{programs: "console symfony", words: "... doctrine:database:drop|doctrine:schema:drop", unless: "--dump-sql", rule: &ormReset},
	{programs: "console symfony", words: "... doctrine:fixtures:load|hautelook:fixtures:load", unless: "--append", rule: &ormReset},
	{programs: "dotnet", words: "ef database update 0", rule: &ormReset},
	{programs: "atlas", words: "schema clean", rule: &ormReset},
	{programs: "dotnet", words: "ef database drop", rule: &ormReset},
	{programs: "diesel sqlx", words: "database|db reset|drop", rule: &ormReset},
	{programs: "flyway", words: "... clean", rule: &ormReset},
	{programs: "liquibase", words: "... dropAll|drop-all", rule: &ormReset},
	{programs: "goose dbmate migrate drush", words: "... reset|drop|sql-drop|sql:drop", rule: &ormReset},
	{programs: "npm pnpm yarn bun make just task", words: "... " + resetTasks, rule: &ormReset},
}

// resetTasks are the names that projects give to the scripts that run the commands above.
const resetTasks = "db:reset|db:drop|db:wipe|db:fresh|db:nuke|db-reset|db-drop|reset-db|drop-db|resetdb|reset:db|" +
	"prisma:reset|migrate:reset|migrate:fresh|schema:drop"

// inTestEnvironment reports whether a framework is told to use its test database.
func (k *checker) inTestEnvironment() bool {
	selects := func(setting string) bool {
		return word.Like(strings.ToLower(setting), "*env=test *env=testing")
	}
	return slices.ContainsFunc(k.Env, selects) || slices.ContainsFunc(k.Args, func(v word.Value) bool { return selects(v.Text) })
}

// sqliteFrameworks start a new project with its database in a file of the project's own directory.
const sqliteFrameworks = "manage.py django-admin django rails artisan"

// resetsScratchProject reports whether a reset is likely to lose no more than removing the working directory would,
// which is no finding: the directory is a temporary one, and nothing points the framework at another database.
func (k *checker) resetsScratchProject() bool {
	dir := k.classify(word.Value{Text: k.Dir})
	return word.In(k.Program, sqliteFrameworks) && dir.Scratch() && !k.DirUnsure && len(k.Env) == 0 &&
		!hasFlag(k.Args, "--settings --database --env") && !k.namesLive() && !place.HasWord(dir.Rel, liveWords)
}

func isSQLClient(program string) bool {
	switch program {
	case code.SQLProgram, "psql", "pgcli", "mysql", "mariadb", "mycli", "mysqlsh", "sqlite3", "sqlite", "litecli", "duckdb",
		"sqlcmd", "sqlplus", "isql", "usql", "cqlsh", "clickhouse", "clickhouse-client", "cockroach", "snowsql", "snow", "bq",
		"trino", "presto", "beeline", "hive", "spark-sql", "influx", "cypher-shell":
		return true
	}
	return word.In(program, toolsWithSQL)
}

// toolsWithSQL take SQL in one of their subcommands only.
const toolsWithSQL = "turso wrangler pscale prisma supabase heroku manage.py wp"

// opensScratchFile reports whether the database is a temporary file, or one for tests.
func (k *checker) opensScratchFile() bool {
	if !word.In(k.Program, "sqlite3 sqlite litecli duckdb") {
		return false
	}
	operands := opt.Spec{OneDash: true, Valued: "-cmd -c -separator -init"}.Parse(k.Args).Operands
	return len(operands) > 0 && k.classify(operands[0]).Disposable()
}

// noteQuery must be told of each text that a database client would run.
func (k *checker) noteQuery(text string) {
	if word.Has(text, word.Unreadable) {
		k.queriesUnreadable = true
	}
}

// queries returns every text that a database client may take as a query.
func (k *checker) queries() []string {
	texts := []string{k.Stdin, k.Reads}
	for _, arg := range k.Args {
		text := arg.Text
		if name, value, ok := strings.Cut(text, "="); ok && strings.HasPrefix(name, "--") && !strings.Contains(name, " ") {
			text = value
		} else if len(text) > 2 && text[0] == '-' && text[1] != '-' {
			// The query is attached to its option, perhaps at the end of a bundle.
			text = text[strings.IndexAny(text, "ceqQ")+1:]
		}
		texts = append(texts, text)
	}
	return texts
}

func (k *checker) checkSQL() {
	if word.AnyIn(k.Args, ":memory: -readonly --dry_run") || k.opensScratchFile() {
		return
	}
	if word.In(k.Program, toolsWithSQL) && !word.AnyIn(k.Args, "query execute shell dbshell sql psql pg:psql") {
		return
	}
	for _, query := range k.queries() {
		k.noteQuery(query)
		losses := code.ScanSQL(query, word.In(k.Program, "psql pgcli sqlite3 duckdb"))
		slices.Sort(losses)
		for _, loss := range slices.Compact(losses) {
			k.hitLoss(loss, droppedNames(query))
		}
	}
}

// droppedNames returns the names of the databases and schemas that SQL drops, but for the default schema, which says
// nothing of its database.
func droppedNames(query string) (names []string) {
	words := strings.FieldsFunc(query, func(r rune) bool { return strings.ContainsRune(" \t\n;\"`[]", r) })
	words = slices.DeleteFunc(words, func(w string) bool { return word.In(strings.ToUpper(w), "IF EXISTS") })
	for i := 2; i < len(words); i++ {
		if strings.EqualFold(words[i-2], "DROP") && word.In(strings.ToUpper(words[i-1]), "DATABASE SCHEMA KEYSPACE") &&
			words[i] != "public" {
			names = append(names, words[i])
		}
	}
	return names
}

// hitLoss reports what a query destroys. dropped names the databases that it drops, where that is known.
func (k *checker) hitLoss(loss code.Loss, dropped []string) {
	if loss != code.DropsDatabase {
		k.hitPipeline(ruleForLoss(loss))
		return
	}
	// The finding belongs to the commands that feed the client too.
	k.site.Span.Start = k.PipeStart
	k.hitState(&dropDatabase, dropped, shell.Database)
	k.site.Span = k.Span
}

func ruleForLoss(loss code.Loss) *Rule {
	switch loss {
	case code.DropsTable:
		return &dropTable
	case code.Truncates:
		return &truncateTable
	default:
		return &deleteAllRows
	}
}

func (k *checker) checkMongo() {
	for _, query := range k.queries() {
		k.noteQuery(query)
		for _, loss := range code.ScanMongo(query) {
			k.hitLoss(loss, nil)
		}
	}
}

func (k *checker) checkRedis() {
	command := opt.Spec{Valued: "-h -p -a -n -u -s -r -i -d -t --user --pass --pattern --cacert --cert --key", Stop: true}.Parse(k.Args)
	lines := cmp.Or(word.Join(command.Operands), k.Stdin)
	k.noteQuery(lines)
	k.checkRedisCommands(lines)
}

func (k *checker) checkRedisCommands(lines string) {
	for line := range strings.Lines(strings.ToLower(lines)) {
		verb, keys, _ := strings.Cut(strings.TrimSpace(line), " ")
		inScript := verb == "eval" && strings.Contains(keys, "redis.call") && word.Like(keys, "*flushall* *flushdb* *'keys'*")
		inBulk := k.Feeder == shell.Xargs || word.Has(keys, word.Every)
		if word.In(verb, "flushall flushdb flush_all") || inScript || word.In(verb, "del unlink") && inBulk {
			isTeardown := verb == "flushdb" && k.known.isSpareRedis.get(k.isSpareRedis) || k.namesTest()
			k.hitInstead(cmp.Or(when(isTeardown, &teardown), &flushStore), &flushStore,
				word.Span{Start: k.PipeStart, End: k.Span.End})
		}
	}
}

// isSpareRedis reports whether the call selects a numbered database on the local server, as tests do by custom.
func (k *checker) isSpareRedis() bool {
	server := opt.Spec{Valued: "-h -n -u"}.Parse(k.Args)
	return strings.Trim(server.Text("-n"), "0") != "" && isLocalAddress(server.Text("-h -u"))
}
