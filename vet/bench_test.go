package vet

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"
)

// corpus returns the commands of the JSON Lines file that CORDON_VET_CORPUS names,
// or else the commands of this package's own test tables.
func corpus(b *testing.B) []string {
	b.Helper()
	name := os.Getenv("CORDON_VET_CORPUS")
	if name == "" {
		return append(commandsIn(b, "harmless"), commandsIn(b, "destructive")...)
	}
	file, err := os.Open(name)
	if err != nil {
		b.Fatal(err)
	}
	defer func() { _ = file.Close() }()
	var commands []string
	for decoder := json.NewDecoder(file); decoder.More(); {
		var line struct {
			Command string `json:"command"`
		}
		if err := decoder.Decode(&line); err != nil {
			b.Fatal(err)
		}
		commands = append(commands, line.Command)
	}
	return commands
}

// BenchmarkCorpus reports the speed of vetting, and the share of each verdict.
func BenchmarkCorpus(b *testing.B) {
	commands := corpus(b)
	verdicts := map[Verdict]float64{}
	b.ReportAllocs()
	for b.Loop() {
		for _, command := range commands {
			verdicts[Command(command).Verdict]++
		}
	}
	total := float64(b.N * len(commands))
	b.ReportMetric(total/b.Elapsed().Seconds(), "commands/s")
	b.ReportMetric(100*(verdicts[Review]+verdicts[Block])/total, "%flagged")
	b.ReportMetric(100*verdicts[Unverified]/total, "%unverified")
}

// BenchmarkSize shows that the rate in MB/s holds as a script grows to the limit.
func BenchmarkSize(b *testing.B) {
	for _, s := range shapes {
		for _, size := range []int{MaxScriptBytes / 16, MaxScriptBytes} {
			b.Run(fmt.Sprintf("%s/%dKiB", s.name, size>>10), func(b *testing.B) {
				script := s.ofSize(size)
				b.SetBytes(int64(len(script)))
				b.ReportAllocs()
				for b.Loop() {
					Command(script)
				}
			})
		}
	}
}
