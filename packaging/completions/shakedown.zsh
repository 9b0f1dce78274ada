#compdef shakedown
# Zsh's completion for shakedown, which the program itself works out.

local -a answer typed
typed=("${(@Q)words[2,CURRENT]}")
if [[ $PREFIX == --*=* ]]; then
  typed[-1]=("${PREFIX%%=*}" "${PREFIX#*=}")
  compset -P 1 '*='
fi
answer=("${(@f)$(${(Q)~words[1]} --complete "${typed[@]}" 2>/dev/null)}")
compadd -- "${(@)answer[2,-1]}"
[[ $answer[1] != files ]] || _files
