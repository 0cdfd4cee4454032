# Only listed programs run. Those that read do so on read-only mounts.
commands:
  unlisted: deny
  approve: [write, system]
  read: [basename, cat, cmp, column, comm, cut, date, df, diff, dirname, du, env, file, find,
         git blame, git diff, git grep, git log, git ls-files, git rev-parse, git show, git status,
         grep, head, hostname, id, jq, ls, md5sum, nl, od, paste, readlink, realpath, rg, seq,
         sha256sum, sleep, sort, stat, tac, tail, tr, tree, uname, uniq, wc, which, whoami]
  write: [awk, chmod, cp, git add, git branch, git checkout, git commit, git init, git merge, git mv,
          git restore, git rm, git stash, git switch, git tag, gunzip, gzip, ln, mkdir, mktemp, mv,
          patch, rm, rmdir, sed, tar, tee, touch, unzip, zip]
  system: [curl, free, kill, ping, pkill, ps, scp, ss, ssh, top, uptime, wget]

filesystem:
  protected: [.git]
  protection: read_only

limits:
  enforce: required
