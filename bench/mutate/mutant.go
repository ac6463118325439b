package main

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// A mutant is a file with one span of its text replaced.
type mutant struct {
	file       string // from the repository's root
	line       int
	source     []byte
	start, end int
	with       string
}

func (m mutant) apply() []byte {
	return slices.Concat(m.source[:m.start], []byte(m.with), m.source[m.end:])
}

func (m mutant) String() string {
	original, _, _ := strings.Cut(string(m.source[m.start:m.end]), "\n")
	return fmt.Sprintf("%s:%d: %q to %q", m.file, m.line, original, m.with)
}

func mutantsIn(root string) (all []mutant, err error) {
	for _, pattern := range []string{"*.go", "internal/*/*.go"} {
		paths, _ := filepath.Glob(filepath.Join(root, pattern))
		for _, path := range paths {
			if strings.HasSuffix(path, "_test.go") {
				continue
			}
			source, err := os.ReadFile(path)
			if err != nil {
				return nil, err
			}
			mutants, err := mutantsOf(strings.TrimPrefix(path, root+string(filepath.Separator)), source)
			if err != nil {
				return nil, err
			}
			all = append(all, mutants...)
		}
	}
	return all, nil
}

// mutantsOf swaps each operator for its opposite, and deletes each call that stands alone.
func mutantsOf(file string, source []byte) (mutants []mutant, err error) {
	opposites := map[token.Token]string{
		token.EQL: "!=", token.NEQ: "==", token.LSS: ">=", token.GEQ: "<", token.GTR: "<=", token.LEQ: ">",
		token.LAND: "||", token.LOR: "&&", token.ADD: "-", token.SUB: "+", token.MUL: "/", token.QUO: "*",
		token.INC: "--", token.DEC: "++",
	}
	positions := token.NewFileSet()
	tree, err := parser.ParseFile(positions, file, source, parser.SkipObjectResolution)
	if err != nil {
		return nil, err
	}
	replace := func(at token.Pos, length int, with string) {
		p := positions.Position(at)
		mutants = append(mutants, mutant{file, p.Line, source, p.Offset, p.Offset + length, with})
	}
	swap := func(at token.Pos, operator token.Token) {
		if opposite, ok := opposites[operator]; ok {
			replace(at, len(operator.String()), opposite)
		}
	}

	for node := range ast.Preorder(tree) {
		switch n := node.(type) {
		case *ast.BinaryExpr:
			swap(n.OpPos, n.Op)
		case *ast.IncDecStmt:
			swap(n.TokPos, n.Tok)
		case *ast.UnaryExpr:
			if n.Op == token.NOT {
				replace(n.OpPos, 1, "")
			}
		case *ast.ExprStmt, *ast.DeferStmt:
			replace(n.Pos(), int(n.End()-n.Pos()), "")
		}
	}
	return mutants, nil
}
