// Package soak sends a million calls through a full chain and a failing network,
// and checks that no byte is wrong and nothing leaks:
//
//	go test -C bench ./soak -soak
//
// Without the flag it sends a few thousand.
package soak
