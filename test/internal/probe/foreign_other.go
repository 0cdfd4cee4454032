//go:build !amd64

package main

func foreignCall(string) bool { return false }
