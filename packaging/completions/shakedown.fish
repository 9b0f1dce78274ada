# Fish's completion for shakedown, which the program itself works out.

function __shakedown_complete
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    set -l answer (command $words[1] --complete $words[2..] "$typed" 2>/dev/null)
    string join \n -- $answer[2..]
    if test "$answer[1]" = files
        __fish_complete_path "$typed"
    end
end
complete -c shakedown -f -a '(__shakedown_complete)'
