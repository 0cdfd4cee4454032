package vet_test

import (
	"fmt"

	"github.com/cordon/cordon/vet"
)

func ExampleCommand() {
	fmt.Println(vet.Command(`git commit -m "never run git reset --hard"`).Verdict)

	report := vet.Command(`mode=--hard; sudo bash -c "git -C app reset $mode"`)
	fmt.Println(report.Verdict, report.Findings[0].RuleID)
	// Output:
	// clean
	// review GIT.RESET_HARD
}

func ExampleAnalyze() {
	analysis := vet.Analyze(`cd web && timeout 60 npm run "$TASK"`, vet.Context{Dir: "/srv/shop"})
	for _, invocation := range analysis.Invocations {
		fmt.Println(invocation.Dir, invocation.Program, invocation.Args)
	}
	// Output:
	// /srv/shop cd [web]
	// /srv/shop/web timeout [60 npm run "$TASK"]
	// /srv/shop/web npm [run "$TASK"]
}
