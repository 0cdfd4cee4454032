// Command probe tries operations and prints how each ended: "ok", or the errno's
// name. The containment tests run it inside a sandbox, and outside as a control.
//
//	probe read /some/file , chmod 600 /some/file
package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

type operation func(args []string) error

func main() {
	for args := os.Args[1:]; len(args) > 0; {
		end := slices.Index(args, ",")
		if end < 0 {
			end = len(args)
		}
		fmt.Println(outcome(try(args[0], args[1:end])))
		args = args[min(end+1, len(args)):]
	}
}

func try(name string, args []string) error {
	tables := []map[string]operation{fileOperations(), processOperations(), loadOperations(), mediatedOperations()}
	for _, table := range tables {
		if op, ok := table[name]; ok {
			return op(args)
		}
	}
	return systemCall(name)
}

func outcome(err error) string {
	if err == nil {
		return "ok"
	}
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return unix.ErrnoName(errno)
	}
	return err.Error()
}

func number(text string) int {
	n, err := strconv.ParseInt(text, 0, 0)
	if err != nil {
		panic(err)
	}
	return int(n)
}
