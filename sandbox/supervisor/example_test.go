package supervisor_test

import (
	"context"
	"fmt"
	"log"

	"github.com/cordon/cordon/policy"
	"github.com/cordon/cordon/sandbox/supervisor"
)

func Example() {
	supervisor.Init() // first in main

	p, err := policy.Load(policy.Options{Profile: "readonly"})
	if err != nil {
		log.Fatal(err)
	}
	s := supervisor.New(p)
	defer s.Close()

	caller := s.As(supervisor.Operator())
	result := caller.Run(context.Background(), supervisor.Request{Script: "echo hello from $(uname -n)"})
	fmt.Print(result.Status, ": ", result.Stdout)
	// Output: success: hello from cordon
}
